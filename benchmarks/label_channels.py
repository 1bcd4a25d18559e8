"""The time and disk of label channels beside the features', at papers100M's 172 classes.

python -m benchmarks.label_channels FOLDER [--scale 0.1] [--device cuda]
"""

import argparse
import shutil
import time
from pathlib import Path

from benchmarks.datafiles import generated
from benchmarks.harness import print_hardware
from wavescale.channels.plan import ChannelPlan
from wavescale.common.options import format_size
from wavescale.common.resources import set_threads, usable_cores
from wavescale.datasets import TRAIN
from wavescale.datasets.source import Examples
from wavescale.executor import InProcess
from wavescale.partitioning import StoreConfig, build_store
from wavescale.store import Store
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.label_channels import with_labels

TARGET = 3.0


def measure(scale: float, folder: Path, device: str, memory: str | None) -> tuple[float, Store]:
    """The seconds that label channels add to a new store, and the store with them."""
    executor = InProcess(device)
    config = StoreConfig(keep="labelled", halo=0, memory=memory, scratch=str(folder / "scratch"))
    source = generated("papers100M", scale)
    store = build_store(source, config, str(folder / "store"), executor, overwrite=True)
    labels = store.labels()
    chosen = labels.splits[0] == TRAIN
    train = Examples(labels.nodes[chosen], labels.values[chosen])
    plan = with_labels(ChannelPlan(), RecipeConfig(), store, labels.task, train)
    started = time.perf_counter()
    store, _ = plan.add_to(store, labels.task, train, executor, memory, config.scratch)
    seconds = time.perf_counter() - started
    print(f"{store.num_nodes:,} nodes: hops {plan.hops}, {plan.folds} folds", flush=True)
    return seconds, store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--memory")
    arguments = parser.parse_args()
    set_threads(usable_cores())
    print_hardware(arguments.device)
    folder = arguments.folder / "label-channels"
    try:
        # The first, tiny graph compiles the kernels.
        for scale in (1e-4, arguments.scale):
            seconds, store = measure(scale, folder, arguments.device, arguments.memory)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    timings = store.manifest["timings"]
    features = timings["propagation"] + timings["writing"]
    own, added = (sum(file["bytes"] for file in g["shards"]) for g in store.groups.values())
    print(f"whole precompute {sum(timings.values()):.1f} s: {timings}")
    for name, ours, theirs, show in (
        ("time to propagate and write", seconds, features, "{:.1f} s".format),
        ("disk", added, own, format_size),
    ):
        verdict = "met" if ours <= TARGET * theirs else "MISSED"
        print(
            f"{name}: features {show(theirs)}, labels {show(ours)}, "
            f"{ours / theirs:.2f}x (target at most {TARGET:g}x, {verdict})"
        )


if __name__ == "__main__":
    main()
