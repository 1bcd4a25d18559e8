"""The GPU tests and benchmarks, in two halves of under nine minutes each.

python -m benchmarks.gpu               both halves
python -m benchmarks.gpu --half 1
python -m benchmarks.gpu bank epoch    these parts alone
"""

import argparse
import os
import signal
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from benchmarks.gpu.parts import Suite, by_name, stretched
from benchmarks.gpu.probe import find_machine
from benchmarks.gpu.record import Record
from benchmarks.gpu.runner import ROOT, Part, run_parts
from wavescale.common.resources import scratch_folder

INTERRUPTED = 130


def parse_options() -> argparse.Namespace:
    names = [part.name for half in Suite("cuda", 0, False).halves() for part in half]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(names))
    add("--half", type=int, choices=(1, 2))
    add("--out", type=Path, default=ROOT / "runs" / "gpu", help="the folder of tables and logs")
    add("--scratch", help="a folder on a disk with 40 GB free; by default in the cache")
    add("--stretch", type=float, default=1, help="multiplies the time limits, for a slower machine")
    add("--rehearse", action="store_true", help="a tiny scale, which checks only that all runs")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for rehearsals")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in names]:
        parser.error(f"{unknown[0]} is not a part. Choose from: {', '.join(names)}.")
    if options.parts and options.half:
        parser.error("Give parts or --half, not both.")
    if options.device == "cpu" and not options.rehearse:
        parser.error("--device cpu needs --rehearse.")
    if not options.stretch > 0:
        parser.error("--stretch must be positive.")
    return options


def run_groups(
    groups: Mapping[str, list[Part]], heading: str, out: Path, scratch: Path, started: float
) -> int:
    """Run each group on a clock of its own, print their tables, and return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    records = []
    try:
        for name, parts in groups.items():
            with closing(Record(out, name, f"{name}: {heading}")) as record:
                records.append(record)
                run_parts(parts, started, record, scratch)
            started = time.monotonic()
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        print("", *records, f"Tables and logs are in {out}.", sep="\n\n")
    return int(any(outcome.failed for record in records for outcome in record.outcomes))


def main() -> int:
    started, options = time.monotonic(), parse_options()
    out, scratch = options.out.absolute(), scratch_folder(options.scratch)
    os.chdir(ROOT)
    machine = find_machine(options.device)
    halves = Suite(options.device, machine.gpu_bytes, options.rehearse).halves()
    if options.parts:
        groups = {"parts": by_name(halves, options.parts)}
    else:
        groups = {f"half{n}": halves[n - 1] for n in ([options.half] if options.half else (1, 2))}
    groups = {name: stretched(parts, options.stretch) for name, parts in groups.items()}
    warning = ". A rehearsal: its figures mean nothing." * options.rehearse
    return run_groups(groups, machine.description + warning, out, scratch, started)


if __name__ == "__main__":
    raise SystemExit(main())
