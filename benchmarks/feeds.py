"""How fast rows reach the training loop, on generated graphs.

python -m benchmarks.feeds stream    # from the host's memory and from disk, against resident rows
python -m benchmarks.feeds halo      # the paper's GSAN with alpha > 0 on products' shape
python -m benchmarks.feeds workers   # two one-core workers against one
python -m benchmarks.feeds memory    # a store ten times `memory=`, sorted by label
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

import wavescale
from benchmarks.harness import WAVESCALE, median_seconds, print_hardware, run_command
from benchmarks.results import print_ratio
from benchmarks.training_rate import BATCH, random_graph, scaled, train_epochs
from wavescale.common.resources import set_threads, threads
from wavescale.training import open_run
from wavescale.training.loading import feeds

ROW_BYTES = 7 * 104 * 2
"""Of the benchmark model's input, in float16."""
READ_BYTES = 4 << 20


def benchmark_store(folder: Path, rows: int, device: str) -> Path:
    wavescale.precompute(
        data=random_graph(rows, min(rows, 1024), 104, 48), store=folder / "store", device=device
    )
    return folder / "store"


def link_rate(size: int) -> float:
    """Bytes a second of one large copy from pinned memory to the GPU."""
    host = torch.ones(min(size, 1 << 30), dtype=torch.uint8, pin_memory=True)
    target = host.cuda()
    return host.nbytes / median_seconds(lambda: target.copy_(host, non_blocking=True), 5)


def drop_cache(descriptor: int) -> None:
    os.fsync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(folder: Path, size: int, cold: bool) -> float:
    """Bytes a second at which the feed's number of threads read a file from front to back."""
    count, blocks = threads(), max(size // READ_BYTES, 1)
    buffers = [bytearray(os.urandom(READ_BYTES)) for _ in range(count)]
    with tempfile.TemporaryFile(dir=folder) as file, ThreadPoolExecutor(count) as pool:
        for _ in range(blocks):
            file.write(buffers[0])
        file.flush()

        def read(thread: int) -> None:
            for block in range(blocks * thread // count, blocks * (thread + 1) // count):
                os.preadv(file.fileno(), [buffers[thread]], block * READ_BYTES)

        times = []
        for _ in range(3):
            if cold:
                drop_cache(file.fileno())
            times.append(median_seconds(lambda: list(pool.map(read, range(count))), 1, warmups=0))
    return blocks * READ_BYTES / sorted(times)[1]


def stream(folder: Path, device: str, scale: float) -> None:
    (rows,) = scaled(scale, (120 if device == "cuda" else 8) * BATCH)
    store, size, from_disk = (
        benchmark_store(folder, rows, device),
        rows * ROW_BYTES,
        feeds.from_disk,
    )

    def epoch(name: str, feed: str) -> float:
        train = {"epochs": 6 if device == "cuda" else 4, "batch_size": BATCH, "feed": feed}
        keys = {"store": store, "run": folder / name, "scratch": folder, "device": device}
        return train_epochs(name, "model=benchmark", train=train, **keys)[0]

    def compare(name: str, seconds: float, rate: float) -> None:
        print(f"{name}: {size / seconds / 1e9:.3g} GB/s, where plain reads get {rate / 1e9:.3g}")
        print_ratio(name, max(resident, size / rate), seconds, target=0.7)

    def from_cold_disk(order, file, *rest):
        drop_cache(file.file.fileno())
        return from_disk(order, file, *rest)

    resident = epoch("resident", "resident")
    if device == "cuda":
        compare("host", epoch("host", "host"), link_rate(size))
    compare("cached file", epoch("cached file", "disk"), disk_rate(folder, size, cold=False))
    with mock.patch.object(feeds, "from_disk", from_cold_disk):
        compare("cold file", epoch("cold file", "disk"), disk_rate(folder, size, cold=True))


def halo(folder: Path, device: str, scale: float) -> None:
    """Both take the benchmark model's layers, so that only the residual convolution differs."""
    scale, store = min(scale, 1 if device == "cuda" else 0.02), folder / "store"
    data = "data=synthetic", "data.shape=products", f"data.scale={scale}"
    wavescale.precompute(*data, "keep=all", store=store, device=device)
    seconds = {}
    for name, words in {
        "alpha=0": ["model.alpha=0"],
        "alpha=0.2": ["model.alpha=0.2"],
        "alpha=0.2, no hidden layer": ["model.alpha=0.2", "model.hidden=0"],
        "alpha=0.2, fanout 10": ["model.alpha=0.2", "train.fanout=10"],
    }.items():
        run, train = folder / name, {"epochs": 5, "batch_size": BATCH}
        epoch, _ = train_epochs(
            name, "model=benchmark", *words, store=store, run=run, device=device, train=train
        )
        seconds[name] = epoch / open_run(run).history[0]["rows"]
    print_ratio("a row, halo included", seconds["alpha=0"], seconds["alpha=0.2"], target=0.5)


def workers(folder: Path, device: str, scale: float) -> None:
    store = benchmark_store(folder, *scaled(scale, 3 * BATCH), "cpu")
    train = {"epochs": 8, "batch_size": BATCH}
    cores, seconds = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        os.sched_setaffinity(0, cores[:count])
        set_threads(1)
        keys = {"store": store, "run": folder / str(count), "workers": count, "device": "cpu"}
        seconds.append(train_epochs(f"workers={count}", "model=benchmark", train=train, **keys)[0])
    print_ratio("an epoch", *seconds, target=1.7)
    # What the machine allows: two runs that share nothing, a core each, at the same time.
    keys = (
        "model=benchmark",
        f"store={store}",
        "device=cpu",
        *(f"train.{k}={v}" for k, v in train.items()),
    )
    runs = [folder / f"core{core}" for core in cores[:2]]
    commands = [
        ["taskset", "-c", str(core), *WAVESCALE, "train", *keys, f"run={run}"]
        for core, run in zip(cores[:2], runs, strict=True)
    ]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_command, commands))
    epochs = [record["train_seconds"] for run in runs for record in open_run(run).history[1:]]
    print(f"two independent one-core runs: {2 * seconds[0] / statistics.median(epochs):.2f}x")


def memory(folder: Path, device: str, scale: float) -> None:
    limit, classes, store = 1_000_000_000, 48, folder / "store"
    (rows,) = scaled(scale, 10 * limit // (9 * 104 * 2))
    graph = random_graph(rows, 20_000, 104, classes)
    order = graph.y.argsort()
    for key in ("x", "y", "train_mask", "val_mask"):
        graph[key] = graph[key][order]
    wavescale.precompute("partition.method=ranges", "keep=all", data=graph, store=store)
    del graph
    size = sum(file.stat().st_size for file in store.rglob("*.arrow"))
    for name, words in {"streamed": [f"memory={limit // 10**6}MB"], "resident": []}.items():
        keys = f"store={store}", f"run={folder / name}", f"scratch={folder}", "device=cpu"
        model = "model=benchmark", "model.heads=2", "model.hidden=64", "train.epochs=1"
        cost = run_command([*WAVESCALE, "train", *keys, *model, *words])
        print(
            f"{name}: a store of {size / 1e9:.1f} GB, peak {cost.peak_bytes / 1e6:.0f} MB {words}, "
            f"{cost.seconds:.0f} s, valid {open_run(folder / name).metrics['valid']:.4f}"
        )


if __name__ == "__main__":
    works = {work.__name__: work for work in (stream, halo, workers, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    arguments = parser.parse_args()
    print_hardware(arguments.device)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as temporary:
        works[arguments.work](Path(temporary), arguments.device, arguments.scale)
