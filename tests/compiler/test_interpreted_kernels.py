"""Harvesting, checking and pinning for real, in the simulation under Triton's interpreter."""

import pytest

from tests.support import SIMULATED_TRITON, python, succeeded, write_script

pytest.importorskip("triton")


def test_harvested_kernels_run_alone_and_their_pins_reach_the_users_compile(tmp_path, db):
    script = """
        import sys, torch, tunesmith
        from tests.support import capture, generated_code, publish, whole_problem
        from tunesmith.codegen.harvest import Marked, harvest
        from tunesmith.codegen.launch import launch_branch
        from tunesmith.codegen.problem import KernelCandidate
        from tunesmith.lookup.plan import Plan
        from tunesmith.workers.bench import Bench

        def model(table, ids):
            return (table[ids] * 2).sin().sum(-1)

        options = {"cpu_backend": "triton"}
        inputs = torch.randn(8, 16, requires_grad=True), torch.tensor([7, 0, 7, 2])
        captured = capture(model, *inputs, options=options)
        problem = whole_problem(captured)
        choices = {}
        for kernel in harvest(problem, Marked.of(problem.baseline)):
            call = kernel.problem.call
            *_, launch = launch_branch(call.source, kernel.launch)
            candidate = KernelCandidate(call, launch)
            bench = Bench(kernel.problem, kernel.problem.baseline.build().artifact)
            bench.load([(candidate, candidate.build().artifact)])
            assert bench.screen(candidate.key).status == "ok"
            choices[call.source.key] = launch

        stock, stock_code = generated_code(model, *inputs, backward=True, options=options)
        publish(sys.argv[1], captured, Plan(choices))
        tunesmith.enable(sys.argv[1])
        tuned, tuned_code = generated_code(model, *inputs, backward=True, options=options)
        torch.testing.assert_close(tuned, stock)
        pins = [code.count("heuristics.fixed_config(") for code in (stock_code, tuned_code)]
        print(len(choices), *pins)
    """
    output = succeeded(python(write_script(tmp_path, script), db, env=SIMULATED_TRITON))
    harvested, pinned_in_stock, pinned_in_tuned = map(int, output.split())
    assert pinned_in_stock == 0
    assert pinned_in_tuned == harvested >= 2
