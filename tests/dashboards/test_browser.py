"""Every page in headless Chromium, on a database that a real tune and a real bench made."""

import asyncio
import csv
import os
import shutil
import threading
from contextlib import contextmanager, nullcontext
from urllib.parse import urlencode

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import tunesmith
from tests.dashboards.made_up import SMALL, add_task, bench, everything_named, screen, start
from tests.support import rows, write_script
from tunesmith.bench import job as benchmarking
from tunesmith.bench.suite import Suite
from tunesmith.capture.call import capture_call
from tunesmith.coordinator import job, session, tuning
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.settings import Settings
from tunesmith.dashboards import server
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.report import report
from tunesmith.rules import registry
from tunesmith.target import Target

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PATIENCE = 120_000  # milliseconds, for a loaded machine
MARKUP = '</script><img src=x onerror=alert(1)><a href="x">&amp;<b>%{x}`a`'
SUITE = """
    import torch, tunesmith

    def norm(x):
        return x / x.square().sum(-1, keepdim=True).sqrt()

    def broken(x):
        raise ValueError("no such layout")

    def inputs(rows):
        return (torch.randn(rows, 64),)

    tunesmith.benchmark(norm, inputs, grid={"rows": [8, 64]}, providers=["eager", broken])
"""


@pytest.fixture(scope="module")
def chromium():
    if not (found := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("TESTS_NEED_BROWSER") else pytest.skip
        give_up("Chromium is not installed: there is no chromium on PATH")
    return found


@pytest.fixture(scope="module")
def real(chromium, pool, run, tmp_path_factory):
    """One layer of one graph, with a wrong rule among the right ones; then one suite, twice."""
    folder, threads = tmp_path_factory.mktemp("real"), torch.get_num_threads()
    settings = Settings.checked(str(folder / "real.db"), None, None)
    registry.registered()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_registry", {})
        patch.setattr(session, "cluster", lambda *_: nullcontext())
        patch.setattr(asyncio, "run", run)
        patch.setattr(tuning, "layers_of", lambda _: [DECOMPOSITION])
        for module in (job, benchmarking):
            patch.setattr(module, "Pool", lambda *_: nullcontext(pool))

        @tunesmith.rule(torch.ops.aten._cdist_forward)
        def forgets_abs(a, b, p, mode):
            return (a[:, None] - b).sum(-1)

        torch.set_num_threads(1)  # or a busy machine hides even a many-fold gain
        try:
            points = torch.randn(256, 64), torch.randn(512, 64)
            job.run_job(capture_call(distances, points, {}), settings, folder)
            suite = Suite.read(write_script(folder, SUITE, "norms.py"))
            for label in ("before", "after"):
                request = benchmarking.Request(
                    suite, Target.current("cpu"), label, None, [], 3, 300
                )
                benchmarking.BenchmarkRun(request, settings).run(None, folder)
        finally:
            torch.set_num_threads(threads)
    return folder / "real.db"


def distances(a, b):
    return torch.cdist(a, b, p=1)


@pytest.fixture(scope="module")
def browser(chromium, real):
    """After the real run, as Playwright keeps an event loop running in this thread."""
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET, timeout=PATIENCE)


@pytest.fixture
def page(browser):
    """It fails a test on any error, dialog, or request that leaves the dashboard."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    own = ("http://127.0.0.1:", "file:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


@contextmanager
def serving(db, page):
    with server.listen("127.0.0.1", 0) as listener:
        url, running = server.url_of(listener), server.server(db, listener, "127.0.0.1")
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        try:
            yield url
        finally:
            page.goto("about:blank")  # a live page would go on asking
            running.should_exit = True
            thread.join()


def drawn(page):
    """The names of the sections with a figure, once Plotly has put marks in each."""
    page.wait_for_load_state()
    figures = page.locator("main:visible .figure").all()
    for figure in figures:
        expect(figure.locator(".point, .js-line, .hm image").first).to_be_attached()
    return [figure.evaluate("it => it.closest('section').dataset.name") for figure in figures]


def follow(page, name):
    page.get_by_role("link", name=name).first.click()
    return drawn(page)


def part(page, name):
    return page.locator(f"main:visible [data-name={name}]")


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 800})


def assert_tells_of_the_run(page):
    assert drawn(page) == ["progress", "stages", "activities"]
    expect(part(page, "summary")).to_contain_text("finished")
    expect(part(page, "failures")).to_contain_text("wrong")
    expect(part(page, "workers")).to_contain_text("Build cores")
    assert_fits_a_phone(page)
    assert follow(page, "What it gained")[:2] == ["sites", "roofline"]
    expect(part(page, "sites")).to_contain_text("broadcast_distance")
    assert_fits_a_phone(page)
    assert {"search", "finalists"} <= {*follow(page, "_cdist_forward")}
    expect(part(page, "rejected")).to_contain_text("forgets_abs")
    stock, winner = part(page, "code").locator("pre").all_inner_texts()
    assert "torch.ops.aten._cdist_forward.default(" in stock and "cpp_fused" in winner
    assert_fits_a_phone(page)


def test_links_lead_from_the_overview_to_the_winners_code(real, page):
    ((seconds, stock),) = rows(
        real, "select seconds, stock_seconds from plans order by id desc limit 1"
    )
    with serving(real, page) as url:
        page.goto(url)
        assert drawn(page) == ["workloads"]
        expect(
            part(page, "workloads").locator("svg", has_text=f"{stock / seconds:.2f}").first
        ).to_be_visible()
        assert_fits_a_phone(page)
        follow(page, "#1")
        assert_tells_of_the_run(page)
        with page.expect_download() as download:
            part(page, "trials").get_by_role("link", name="CSV").click()
        with open(download.value.path()) as file:
            saved = [(int(row["trial_id"]),) for row in csv.DictReader(file)]
        assert saved == rows(real, "select id from trials where task_id = 1 order by id")


def test_the_report_has_the_same_pages_with_no_server(real, page, tmp_path):
    (file := tmp_path / "report.html").write_text(report(Reader(real)).html, "utf-8")
    page.goto(file.as_uri())
    assert_tells_of_the_run(page)
    page.locator("#contents").select_option(index=0)
    expect(page.locator("main:visible .kind")).to_have_text("Run #1")


def test_benchmarks_show_providers_history_and_two_targets(real, page, db):
    shutil.copy(real, db)
    with serving(db, page) as url:
        page.goto(url + "benchmarks")
        assert_fits_a_phone(page)
        assert follow(page, "norms") == ["providers"]
        expect(part(page, "providers").locator("td .bad")).to_have_text(["failed"] * 2)
        expect(part(page, "measurements")).to_contain_text("no such layout")
        assert_fits_a_phone(page)
        with page.expect_navigation():
            page.get_by_label("Show").select_option("gb_per_second")
        assert "metric=gb_per_second" in page.url
        expect(page.locator(".ytitle")).to_have_text("GB/s")
        assert follow(page, "History") == ["history"]
        expect(page.locator(".xtick")).to_have_text(["#1 before", "#2 after"])
        assert_fits_a_phone(page)
        assert follow(page, "Two targets") == []
        expect(part(page, "commands")).to_contain_text("tunesmith import")
        bench(db, {"norm rows=8": {"eager": 1e-9}}, SMALL)  # this machine is only one target
        page.reload()
        assert drawn(page) == ["cells"]
        assert_fits_a_phone(page)


def test_a_page_follows_a_run_from_before_its_database_exists(db, page):
    with serving(db, page) as url:
        page.goto(url)
        expect(part(page, "commands")).to_contain_text("tunesmith tune")
        journal = start(db, graph=1)
        expect(part(page, "runs")).to_contain_text("train.py")
        journal.beat({"stage": "searching", "tasks": 4, "tasks_done": 0, "best_gain": 1.0}, None)
        follow(page, "#1")
        expect(page.locator("#live")).to_have_text("live")
        add_task(journal, "mm", [screen(0.5, n=n) for n in range(12)])
        journal.end("finished", 1.0)
        expect(part(page, "summary")).to_contain_text("finished")
        expect(page.locator("#live")).to_be_empty()
        assert drawn(page) == ["progress"]
        follow(page, "Next")
        expect(part(page, "trials").locator("tbody tr")).to_have_count(2)


def test_figures_follow_the_colour_scheme(real, page):
    with serving(real, page) as url:
        page.goto(url)
        for scheme, colour in [("light", "rgb(26, 33, 48)"), ("dark", "rgb(228, 233, 241)")]:
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("h1")).to_have_css("color", colour)
            expect(page.locator(".annotation-text").first).to_have_css("fill", colour)


def test_markup_in_names_source_and_errors_stays_text(db, page, tmp_path):
    everything_named(db, MARKUP)
    name, suite = (urlencode({key: MARKUP}) for key in ("name", "suite"))
    (file := tmp_path / "report.html").write_text(report(Reader(db)).html, "utf-8")
    pages = ["", "run?id=1", f"workload?{name}", "task?id=1", "benchmark?id=3"]
    with serving(db, page) as url:
        served = [url + each for each in [*pages, f"history?{suite}", f"targets?{suite}"]]
        for address in [*served, f"{file.as_uri()}#page-2"]:
            page.goto(address)
            assert drawn(page)
            main = page.locator("main:visible")
            expect(main.locator("table", has_text=MARKUP).first).to_be_attached()
            expect(main.locator("svg text", has_text="</script><img").first).to_be_attached()
            expect(
                main.locator("img, script, svg a, a[href=x], svg tspan[style*=bold]")
            ).to_have_count(0)
        part(page, "search").locator(".figure").evaluate(
            "it => Plotly.Fx.hover(it, [{curveNumber: 1, pointNumber: 0}])"
        )
        expect(page.locator(".hovertext")).to_contain_text(MARKUP[:50])
        assert part(page, "code").locator("pre").first.inner_text().strip() == MARKUP
