import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import SIMULATED_TRITON, cli, succeeded, write_script

pytest.importorskip("triton")


def test_structures_and_launches_are_searched_and_every_kernel_pinned_in_the_simulation(
    tmp_path, db
):
    script = write_script(
        tmp_path,
        """
        import torch
        from torch._inductor.utils import run_and_get_code

        def model(x, y):
            return (x * 2).prod(-1), -y

        x, y = torch.rand(8, 8), torch.rand(1)
        compiled = torch.compile(model, options={"cpu_backend": "triton"})
        result, (code,) = run_and_get_code(compiled, x, y)
        torch.testing.assert_close(result, model(x, y))
        print(code.count("@triton.jit\\ndef triton_"), code.count("heuristics.fixed_config("))
        """,
    )
    tuned = cli("tune", "--json", "--db", db, script, env=SIMULATED_TRITON)
    (graph,) = json.loads(succeeded(tuned))["graphs"]
    assert [site["rejected"] for site in graph["sites"] if site["rejected"]] == []
    with closing(sqlite3.connect(db)) as connection:
        query = "select variant from trials where variant ->> 'name' = 'structure'"
        structures = [json.loads(variant) for (variant,) in connection.execute(query)]
        plans = connection.execute("select choices from plans order by id").fetchall()
    # In the interpreter, fewer and larger blocks are far faster than stock's.
    assert {each["params"]["reduction"] for each in structures} == {"stock", "looped"}
    assert all(each["inner"] for each in structures)
    assert {"launch", "pinned"} <= {each["name"] for each in json.loads(plans[-1][0]).values()}
    assert succeeded(cli("run", "--db", db, script, env=SIMULATED_TRITON)) == "2 2\n"
