import sys

import pytest
import torch

from tests.support import write_script
from tunesmith.bench.cases import cases_of, points_of
from tunesmith.bench.shapes import read_shapes
from tunesmith.bench.suite import Suite
from tunesmith.errors import TunesmithError

PARAMETERS = ["rows", "dtype", "scale"]
CLEAN = [
    {"rows": 1024, "dtype": torch.bfloat16, "scale": 0.5},
    {"rows": 8, "dtype": torch.float32, "scale": 2},
]


def shapes(tmp_path, text, parameters=PARAMETERS):
    (path := tmp_path / "shapes.csv").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    return read_shapes(path, parameters)


@pytest.mark.parametrize(
    "text",
    [
        "rows,dtype,scale\n1024,bfloat16,0.5\n8,float32,2\n",
        "\ufeffsep=;\r\nRows;DTYPE;scale;;\r\n1024.0;BF16;.5;;\r\n;;;;\r\n8;torch.float32;2.0;;",
        'Shapes, by rows\n\nnote\tscale\trows\tdtype\n"a, b"\t0.5\t1024\tbf16\n\t2\t8\tfp32',
        ' "rows", "dtype", "scale"\r 1024 , "bfloat16", 5e-1\r8,f32,2',
    ],
)
def test_a_spreadsheets_file_reads_as_a_clean_one(tmp_path, text):
    assert shapes(tmp_path, text) == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('rows\n"1,024"', "line 2: rows is '1,024', which is ambiguous"),
        ("rows\n1,024", "line 2: it has more cells"),
        ("rows;scale\n1.024;1", "line 2: rows is '1.024', which is ambiguous"),
        ("rows;scale\n8;0,5", "scale is '0,5'"),
        ("rows\n1.05E+06", "rows is '1.05E\\+06', which is ambiguous"),
        ("rows,scale\n8,1\n9", "line 3: scale is empty"),
        ("rows\n8\nTotal", "line 3: rows is 'Total', but '8' in the first row"),
        ("rows,Rows\n1,2", "two columns named rows"),
        ("8,16\n", "no header that names any of rows"),
        ("rows\n", "no row under its header"),
        ("rows\n8".encode("utf-16"), "cannot be read as UTF-8"),
        ("rows\n" + "8\n" * (1 << 20), "larger than 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(TunesmithError, match=cause):
        shapes(tmp_path, text)


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def cases(line, only=()):
        header = "import torch\nfrom tunesmith import benchmark\nf = lambda n, m=2: 0\n"
        suite = Suite.read(write_script(tmp_path, header + line))
        found = cases_of(suite, [points_of(each) for each in suite.benchmarks], only)
        return [case.name for case in found]

    return cases


def test_a_file_beside_the_suite_replaces_its_axes_and_is_crossed_with_the_rest(cases, tmp_path):
    write_script(tmp_path, "M\n3\n30\n3\n", "sizes.csv")
    line = "benchmark(abs, f, grid={'m': [0], 'n': [(1, 2), torch.half]}, shapes='sizes.csv')"
    assert cases(line, ["m=3"]) == ["abs n=[1,2] m=3", "abs n=float16 m=3"]
    assert cases(line, ["n=[1,2]"]) == ["abs n=[1,2] m=3", "abs n=[1,2] m=30"]
    with pytest.raises(TunesmithError, match=r"No case of script.py matches m=4"):
        cases(line, ["m=4"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "must call tunesmith.benchmark"),
        ("1 / 0", "script.py, line 4: ZeroDivisionError"),
        ("def", "SyntaxError.*line 4"),
        ("raise SystemExit(0)", "line 4: SystemExit"),
        ("benchmark(3, f)", "line 4: A benchmark needs a function"),
        ("benchmark(abs, f)", "needs 'n' in its grid"),
        ("benchmark(abs, f, grid={'n': [1], 'k': [1]})", "take no 'k'"),
        ("benchmark(abs, f, grid={'n': 4})", "must be a list"),
        ("benchmark(abs, f, grid={'n': [object()]})", "not a object"),
        ("benchmark(abs, f, grid={'n': range(999), 'm': range(999)})", "limit is 10,000"),
        ("benchmark(abs, f, providers=['fast'])", "'fast' is none of eager"),
        ("benchmark(abs, f, providers=[f, lambda: 0])", "Two providers have one name"),
        ("benchmark(abs, f, directions=['up'])", "'up' is none of forward"),
        ("for _ in 'ab': benchmark(abs, f, grid={'n': [1]})", "Two benchmarks have the case"),
        ("import triton\n@triton.jit\ndef k(x): pass\nbenchmark(abs, f, providers=[k])", "a grid"),
    ],
)
def test_a_bad_suite_is_refused_with_the_cause(cases, line, cause):
    with pytest.raises(TunesmithError, match=cause) as refusal:
        cases(line)
    assert refusal.value.exit_code == 2
