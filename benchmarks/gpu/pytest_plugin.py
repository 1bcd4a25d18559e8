"""Makes a pytest run fit to be cut short: important tests first, and failures as they happen."""

import os
import re
from collections.abc import Generator

import pytest

from benchmarks.results import MARK

FIRST = (
    "tests/gpu/test_start.py",
    "tests/gpu/test_commands.py",
    "tests/gpu",
    "tests/filters",
    "tests/models",
)
"""The main job, then its kernels. Other tests follow."""
_TUNING_IS_ABSENT = re.compile(r"ModuleNotFoundError: No module named 'optuna'")
_MOST_NAMED = 10


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(
        _Worker() if hasattr(config, "workerinput") else _Reporter(config)
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: [*map(item.nodeid.startswith, FIRST), True].index(True))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Only `tune` needs optuna, so a GPU host may lack it."""
    report = yield
    if report.failed and _TUNING_IS_ABSENT.search(report.longreprtext):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, "needs optuna")
    return report


class _Worker:
    def pytest_runtest_logfinish(self) -> None:
        """After a faulty kernel every CUDA call of a process fails, so have xdist replace it."""
        import torch

        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)


class _Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.failed = config, set[str]()

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if not report.failed:
            return
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        terminal.write(f"\n{report.longreprtext}\n{report.capstderr}\n")
        if report.nodeid not in self.failed and len(self.failed) < _MOST_NAMED:
            terminal.write(f"{MARK}Failed: {report.nodeid}\n")
        self.failed.add(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_unconfigure(self) -> None:
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        counts, _ = terminal.build_summary_stats_line()
        terminal.write_line(MARK + ", ".join(text for text, _ in counts))
