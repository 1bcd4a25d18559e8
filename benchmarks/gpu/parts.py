"""What runs on a GPU, in which order, and with how much time."""

import shlex
from dataclasses import dataclass, replace

from benchmarks.gpu.runner import Part
from wavescale.common.resources import usable_cores

HALF_SECONDS = 525
"""What is left of nine minutes is for ending the last part and removing its files."""
_TEST_BYTES, _LARGE_TEST_BYTES = 8e9, 60e9
"""Of GPU memory, for each process."""
_PYTEST = (
    "-m pytest -p benchmarks.gpu.pytest_plugin -p no:cacheprovider --verbose --tb=short "
    "--no-summary --continue-on-collection-errors"
)
_TOKEN_TESTS = "tests/gpu/test_feeds.py -k 'test_every_model and sign'"
_BRIEFLY = "train.epochs=2 model.dropout=0"


@dataclass(frozen=True)
class Suite:
    device: str
    gpu_bytes: float
    rehearsal: bool

    def halves(self) -> list[list[Part]]:
        """Each has tests and then benchmarks, the most important first."""
        tests, benchmark, spare = self._tests, self._benchmark, self._spare
        # Tests spend their time compiling on the host, so several share the GPU.
        workers = max(min(usable_cores() // 2, int(self.gpu_bytes / _TEST_BYTES), 8), 1)
        main_tests = tests(
            "tests", 170, f"-m 'gpu and not large' --ignore tests/distributed -n {workers}",
            _TOKEN_TESTS, OMP_NUM_THREADS="2",
        )  # fmt: skip
        large_tests = tests(
            "large-tests", 30, "-m 'gpu and large'", "--collect-only tests/filters",
            WAVESCALE_TEST_LARGE="1",
        )  # fmt: skip
        if self.gpu_bytes < _LARGE_TEST_BYTES and not self.rehearsal:
            obstacle = f"They need {_LARGE_TEST_BYTES / 1e9:.0f} GB of free GPU memory."
            large_tests = replace(large_tests, obstacle=obstacle)
        first = [
            main_tests,
            benchmark("arxiv", 105, "agreement", f"--scale 0.005 {_BRIEFLY}"),
            benchmark("bank", 50, "bank", "--scale 0.0002 --repeats 1"),
            benchmark("products", 200, "whole_command", f"--scale 0.0005 --cold {_BRIEFLY}"),
            spare("whole-graph", 50, "whole_graph --generated", "--scale 0.002 --repeats 1"),
            spare("stream", 80, "feeds stream", "--scale 0.0002"),
        ]
        second = [
            tests("ray-tests", 115, "-m 'gpu and not large' tests/distributed", "--collect-only"),
            large_tests,
            benchmark("epoch", 50, "training_rate benchmark", "--scale 0.0002"),
            benchmark("papers", 330, "precompute papers", "--scale 0.00001 --cold"),
            spare("papers-epoch", 90, "training_rate papers", "--scale 0.00005"),
            spare("halo", 100, "feeds halo", "--scale 0.0002"),
            spare("csv", 120, "precompute csv", "--scale 0.0002 --cold"),
            spare("generator", 90, "precompute generator", "--scale 0.00001"),
        ]
        return [first, second]

    def _tests(self, name: str, seconds: int, words: str, token: str, **environment: str) -> Part:
        return Part(name, seconds, self._split(f"{_PYTEST} {words}", token), environment)

    def _benchmark(self, name: str, seconds: int, script: str, tiny: str) -> Part:
        words = f"-m benchmarks.{script} --device {self.device}"
        return Part(name, seconds, self._split(words, tiny))

    def _spare(self, name: str, seconds: int, script: str, tiny: str) -> Part:
        return replace(self._benchmark(name, seconds, script, tiny), spare=True)

    def _split(self, words: str, in_rehearsal: str) -> list[str]:
        return shlex.split(f"{words} {in_rehearsal * self.rehearsal}")


def by_name(halves: list[list[Part]], names: list[str]) -> list[Part]:
    """The named parts, with a half's time shared among them where that is more than their own."""
    chosen = [part for half in halves for part in half if part.name in names]
    factor = max(HALF_SECONDS / sum(part.seconds for part in chosen), 1)
    return [replace(part, spare=False) for part in stretched(chosen, factor)]


def stretched(parts: list[Part], factor: float) -> list[Part]:
    return [replace(part, seconds=part.seconds * factor) for part in parts]
