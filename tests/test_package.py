import re
import tomllib

from tests.support import ROOT, python, succeeded

FOLDERS = {"tuner": "tunesmith"} | {
    n: f"tunesmith.{n}" for n in ("workers", "storage", "dashboards")
}


def sources(folder):
    return sorted((ROOT / folder).rglob("*.py"))


def importers(pattern, *folders):
    statement = re.compile(rf"^\s*(from|import) ({pattern})", re.MULTILINE)
    return [f for folder in folders for f in sources(folder) if statement.search(f.read_text())]


def test_every_source_folder_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for folder, package in FOLDERS.items()
        for file in sources(folder)
    }
    assert set(listed) == found


def test_private_torch_is_imported_in_one_folder():
    assert {file.parent for file in importers(r"torch\._", *FOLDERS)} == {ROOT / "tuner/compiler"}


def test_imports_run_one_way():
    assert importers(r"torch|ray|tunesmith\.(?!storage)", "storage") == []
    assert importers(r"tunesmith\.(?!workers|devices)", "workers") == []
    assert importers(r"tunesmith\.(?!devices)", "tuner/devices") == []
    assert importers(r"torch|ray|tunesmith\.(?!storage|dashboards)", "dashboards") == []
    viewers = importers(r"tunesmith\.dashboards", "tuner")
    assert {file.parent for file in viewers} == {ROOT / "tuner/commands"}


def test_the_command_line_and_enable_leave_torch_unimported():
    code = "import sys, tunesmith, tunesmith.cli; tunesmith.enable(); print('torch' in sys.modules)"
    assert succeeded(python("-c", code)) == "False\n"
