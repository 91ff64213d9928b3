import json

import pytest

from tests.support import SIMULATED_TRITON, cli, succeeded, write_script

pytest.importorskip("triton")


def test_launches_are_searched_confirmed_and_looked_up_in_the_simulation(tmp_path, db):
    script = write_script(
        tmp_path,
        """
        import torch
        from torch._inductor.utils import run_and_get_code

        x = torch.randn(4096)
        compiled = torch.compile(lambda x: x * 2 + 1, options={"cpu_backend": "triton"})
        result, (code,) = run_and_get_code(compiled, x)
        print(torch.equal(result, x * 2 + 1), "heuristics.fixed_config(" in code)
        """,
    )
    tuned = cli("tune", "--json", "--db", db, script, env=SIMULATED_TRITON)
    (graph,) = json.loads(succeeded(tuned))["graphs"]
    (kernel,) = graph["sites"]
    assert kernel["choice"].startswith("launch XBLOCK="), kernel
    assert kernel["rejected"] == []
    assert succeeded(cli("run", "--db", db, script, env=SIMULATED_TRITON)) == "True True\n"
