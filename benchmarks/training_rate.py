"""Epochs of `train`'s own loop, beside the plain loop, on random rows.

python -m benchmarks.training_rate benchmark   # the benchmark model, with evaluation and predict
python -m benchmarks.training_rate papers      # ogbn-papers100M's training rows; for a GPU
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Data

import wavescale
from benchmarks.harness import median_seconds, print_hardware
from benchmarks.plain_loop import evaluate, train_epoch
from benchmarks.results import print_floor, print_limit, print_ratio, print_result
from wavescale.executor import InProcess
from wavescale.training import open_run, predict_rows

BATCH = 16_384
PLAIN_ROWS = 20 * BATCH
"""The plain loop is timed on at most this many rows, and scaled to the epoch."""


def random_graph(train: int, valid: int, features: int, classes: int) -> Data:
    """At α = 0 the edges do not affect the rate, so there are few."""
    torch.manual_seed(0)
    nodes = torch.arange(train + valid)
    x = torch.randn(len(nodes), features)
    edges = torch.stack([nodes.repeat(2), torch.randint(len(nodes), (2 * len(nodes),))])
    y = (x[:, :8] @ torch.randn(8, classes)).argmax(1)
    y[:classes] = torch.arange(min(classes, len(y)))
    return Data(x, edges, y=y, train_mask=nodes < train, val_mask=nodes >= train)


def train_epochs(name: str, *words: str, **settings) -> tuple[float, float]:
    """Run `train`; return the median seconds of an epoch and of an evaluation, after the first."""
    wavescale.train(*words, **settings)
    first, *later = open_run(settings["run"]).history
    epoch, evaluation = (
        statistics.median(r[f"{k}_seconds"] for r in later) for k in ("train", "eval")
    )
    print(
        f"{name}: {epoch:.4g} s an epoch, {first['rows'] / epoch / 1e6:.4g}M nodes/s; "
        f"the first took {first['train_seconds']:.3g} s, with compiling and capturing",
        flush=True,
    )
    return epoch, evaluation


def plain_seconds(run: Path, rows: int, batch: int, device: str) -> tuple[float, float]:
    """The plain loop's seconds for `rows` rows of training, and for one row of evaluation.

    Its rows are float32 on the device. On a CPU a `DataLoader` draws their indices.
    """
    finished, gpu = open_run(run), device == "cuda"
    store, model = wavescale.open_store(finished.store), finished.model.build().to(device)
    labels, (channels,) = store.labels(), model.inputs
    count = min(rows, PLAIN_ROWS) // batch * batch
    x = (store.read(channels, labels.nodes[:count]) * store.scales(channels)).to(device)
    y = torch.tensor(labels.values[:count]).to(device)
    optimiser = torch.optim.Adam(model.parameters(), fused=gpu or None)

    def train(count: int) -> None:
        if gpu:
            batches = torch.randperm(count, device=device).split(batch)
        else:
            batches = DataLoader(range(count), batch, shuffle=True)
        train_epoch(model, optimiser, [x], y, batches)

    def score() -> None:
        evaluate(model, [x], (slice(at, at + batch) for at in range(0, count, batch))).argmax(
            1
        ).cpu()

    train(batch)
    repeats = 3 if gpu else 1
    training = median_seconds(lambda: train(count), repeats, warmups=0)
    return training / count * rows, median_seconds(score, repeats, warmups=0) / count


def scaled(scale: float, *counts: int) -> list[int]:
    return [max(round(count * scale), 1) for count in counts]


def benchmark_model(folder: Path, device: str, scale: float) -> None:
    rows, valid, epochs = (120 * BATCH, 2**19, 10) if device == "cuda" else (3 * BATCH, BATCH, 4)
    rows, valid = scaled(scale, rows, valid)
    store, run, batch = folder / "store", folder / "run", min(rows, BATCH)
    wavescale.precompute(data=random_graph(rows, valid, 104, 48), store=store, device=device)
    epoch, evaluation = train_epochs(
        "benchmark model", "model=benchmark", store=store, run=run, device=device,
        train={"epochs": epochs, "batch_size": batch},
    )  # fmt: skip
    if device == "cuda":
        print_floor("Millions of nodes a second", rows / epoch / 1e6, 40)
    plain, plain_evaluation = plain_seconds(run, rows, batch, device)
    print_ratio("An epoch", plain, epoch, target=None if device == "cuda" else 2)
    print(f"plain loop: {rows / plain / 1e6:.4g}M nodes/s")
    print(
        f"evaluation: {valid / evaluation / 1e6:.4g}M nodes/s, plain {1e-6 / plain_evaluation:.4g}M"
    )

    def predict() -> None:
        for _ in predict_rows(
            open_run(run), wavescale.open_store(store), InProcess(device), top_k=1
        ):
            pass

    rate = (rows + valid) / median_seconds(predict, repeats=1)
    print(f"predict, from the store's files to Arrow batches: {rate / 1e6:.4g}M nodes/s")


def papers_rows(folder: Path, device: str, scale: float) -> None:
    """Nine channels of 128 columns, 16 heads of 64, a hidden layer of 1,024, and 172 classes."""
    rows, valid = (1_207_179, 125_265) if device == "cuda" else (5000, 500)
    rows, valid = scaled(scale, rows, valid)
    store, batch = folder / "store", min(rows, 5000)
    graph = random_graph(rows, valid, 128, 172)
    wavescale.precompute(
        "bank.scales=4", "data.task=multiclass", data=graph, store=store, device=device
    )
    size = "model.heads=16", "model.width=64", "model.hidden=1024"
    settings = {"device": device, "train": {"epochs": 6, "batch_size": batch}}
    paths = "model.paths=[[0],[1],[2],[3],[4]]"
    run = folder / "gsan"
    epoch, _ = train_epochs("gsan", "model=gsan", *size, paths, store=store, run=run, **settings)
    print_limit("Seconds an epoch of gsan", epoch, 0.3)
    print_ratio("An epoch of gsan", plain_seconds(run, rows, batch, device)[0], epoch)
    epoch, _ = train_epochs(
        "gsan_plus", "model=gsan_plus", "data.task=multiclass", *size, data=graph,
        store=folder / "default", run=folder / "gsan_plus", **settings,
    )  # fmt: skip
    print_result(f"Seconds an epoch of gsan_plus: {epoch:.3g}")


if __name__ == "__main__":
    works = {"benchmark": benchmark_model, "papers": papers_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    arguments = parser.parse_args()
    print_hardware(arguments.device)
    with tempfile.TemporaryDirectory() as temporary:
        works[arguments.work](Path(temporary), arguments.device, arguments.scale)
