"""Which view each address has."""

from collections.abc import Callable

from tunesmith.dashboards.pages.benchmark import benchmark_view
from tunesmith.dashboards.pages.benchmarks import benchmarks_view
from tunesmith.dashboards.pages.history import history_view
from tunesmith.dashboards.pages.overview import overview
from tunesmith.dashboards.pages.run import run_view
from tunesmith.dashboards.pages.targets import targets_view
from tunesmith.dashboards.pages.task import task_view
from tunesmith.dashboards.pages.workload import workload_view
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.view import Parameters, View

VIEWS: dict[str, Callable[[Reader, Parameters], View]] = {
    "": overview,
    "run": run_view,
    "workload": workload_view,
    "task": task_view,
    "benchmarks": benchmarks_view,
    "benchmark": benchmark_view,
    "history": history_view,
    "targets": targets_view,
}
OF_BENCHMARKS = ("benchmarks", "benchmark", "history", "targets")
