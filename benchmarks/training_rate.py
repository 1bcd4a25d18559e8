"""Epochs of `train`'s own loop, beside the plain loop, on random rows.

python -m benchmarks.training_rate benchmark   # the benchmark model, with evaluation and predict
python -m benchmarks.training_rate papers      # ogbn-papers100M's training rows; for a GPU
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torch_geometric.data import Data

import wavescale
from benchmarks.harness import median_seconds, print_hardware, print_ratio
from wavescale.executor import InProcess
from wavescale.models.fusion import fusion
from wavescale.training import open_run, predict_rows

BATCH = 16_384
PLAIN_ROWS = 20 * BATCH
"""The plain loop is timed on at most this many rows, and scaled to the epoch."""
LINK_BYTES_PER_SECOND = {8: 100e9, 64: 20e9}
"""Assumed all-reduce bus bandwidth for 8 GPUs on NVLink, and for 8 such hosts on InfiniBand."""
LATENCY_SECONDS = {8: 30e-6, 64: 100e-6}


def random_graph(train: int, valid: int, features: int, classes: int) -> Data:
    """At α = 0 the edges do not affect the rate, so there are few."""
    torch.manual_seed(0)
    nodes = torch.arange(train + valid)
    x = torch.randn(len(nodes), features)
    edges = torch.stack([nodes.repeat(2), torch.randint(len(nodes), (2 * len(nodes),))])
    y = (x[:, :8] @ torch.randn(8, classes)).argmax(1)
    y[:classes] = torch.arange(classes)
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
    """The plain loop: a `DataLoader` of indices, float32 rows on the host, unfused layers, Adam.

    Returns its seconds for `rows` rows of training, and for one row of evaluation.
    """
    finished = open_run(run)
    store, model = wavescale.open_store(finished.store), finished.model.build().to(device)
    labels, (channels,) = store.labels(), model.inputs
    count = min(rows, PLAIN_ROWS) // batch * batch
    x = store.read(channels, labels.nodes[:count]) * store.scales(channels)
    y = torch.tensor(labels.values[:count])
    optimiser = torch.optim.Adam(model.parameters())

    def train(count: int) -> None:
        for index in DataLoader(range(count), batch, shuffle=True):
            optimiser.zero_grad()
            F.cross_entropy(model(x[index].to(device)), y[index].to(device)).backward()
            optimiser.step()

    @torch.no_grad()
    def evaluate() -> None:
        for part in x.split(batch):
            model(part.to(device)).argmax(1).cpu()

    with fusion(False):
        model.train()
        train(batch)
        training = median_seconds(lambda: train(count), 3 if device == "cuda" else 1, warmups=0)
        model.eval()
        return training / count * rows, median_seconds(evaluate, 1, warmups=0) / count


def print_scaling_model(step: float, parameters: int) -> None:
    """Each GPU keeps its batch, and a ring all-reduce of float32 gradients follows the step."""
    size = 4 * parameters
    print(f"Step {step * 1e6:.0f} us, gradient {size / 1e6:.2f} MB. A model, not a measurement:")
    for gpus, bandwidth in LINK_BYTES_PER_SECOND.items():
        total = step + LATENCY_SECONDS[gpus] + 2 * (gpus - 1) / gpus * size / bandwidth
        rate = gpus * BATCH / total / 1e6
        print(f"  {gpus} GPUs: {rate:.0f}M nodes/s, {step / total:.0%} of linear")


def benchmark_model(folder: Path, device: str) -> None:
    rows, valid, epochs = (120 * BATCH, 2**19, 10) if device == "cuda" else (3 * BATCH, BATCH, 4)
    store, run = folder / "store", folder / "run"
    wavescale.precompute(data=random_graph(rows, valid, 104, 48), store=store, device=device)
    epoch, evaluation = train_epochs(
        "benchmark model", "model=benchmark", store=store, run=run, device=device,
        train={"epochs": epochs, "batch_size": BATCH},
    )  # fmt: skip
    plain, plain_evaluation = plain_seconds(run, rows, BATCH, device)
    print_ratio("epoch", plain, epoch, target=60 if device == "cuda" else 2)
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
    if device == "cuda":
        print_scaling_model(epoch / math.ceil(rows / BATCH), open_run(run).metrics["parameters"])


def papers_rows(folder: Path, device: str) -> None:
    """Nine channels of 128 columns, 16 heads of 64, a hidden layer of 1,024, and 172 classes."""
    rows, valid = (1_207_179, 125_265) if device == "cuda" else (5000, 500)
    store = folder / "store"
    graph = random_graph(rows, valid, 128, 172)
    wavescale.precompute("bank.scales=4", data=graph, store=store, device=device)
    size = "model.heads=16", "model.width=64", "model.hidden=1024"
    settings = {"device": device, "train": {"epochs": 6, "batch_size": 5000}}
    paths = "model.paths=[[0],[1],[2],[3],[4]]"
    run = folder / "gsan"
    train_epochs("gsan", "model=gsan", *size, paths, store=store, run=run, **settings)
    print(f"target 0.3 s on an H100; plain loop {plain_seconds(run, rows, 5000, device)[0]:.3g} s")
    train_epochs(
        "gsan_plus", "model=gsan_plus", *size, data=graph, store=folder / "default",
        run=folder / "gsan_plus", **settings,
    )  # fmt: skip


if __name__ == "__main__":
    works = {"benchmark": benchmark_model, "papers": papers_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    print_hardware(arguments.device)
    with tempfile.TemporaryDirectory() as temporary:
        works[arguments.work](Path(temporary), arguments.device)
