"""From OGB's files to a validation score by the usual pipeline and a plain loop, in one process.

    python -m benchmarks.usual_training OGB_FOLDER RUN_METRICS SCORE OUT_FOLDER DEVICE

It is given the model and settings that Wavescale's run chose, keeps all rows on the device and
writes no store. It stops as soon as validation reaches SCORE; until then it goes on to
smoothing, to label channels and to longer training. Test nodes are scored once, at the end.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.plain_loop import evaluate, train_epoch
from benchmarks.usual_pipeline import Adjacency, channels, read_ogb
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.gsan_plus import GsanPlus

SCORED_AT_ONCE = 2**16
CALIBRATION_ROWS = 2**14
Scorer = Callable[[Tensor], Tensor]
"""From nodes to their scores."""


class Job:
    def __init__(
        self, x: Tensor, edges: Tensor, tables: dict[str, Tensor], run: dict[str, Any]
    ) -> None:
        self.run, self.train, self.y = run, tables["train"], tables["node-label"].long()
        self.graph, self.classes = Adjacency(edges, len(x)), int(self.y.max()) + 1
        bank = dict(channels(self.graph, x))
        self.inputs, self.extra = [torch.stack([*bank.values()], 1)], list[list[str]]()
        self.widths = dict.fromkeys(bank, x.shape[1])

    def candidates(self) -> Iterator[tuple[str, nn.Module, Scorer]]:
        """Ways to predict, the cheapest first, each valid until the next."""
        epochs = self.run["train"]["epochs"]
        yield from self._fit("the bank", epochs)
        name = "the bank"
        if (plan := self.run["recipes"]["channels"])["hops"]:
            self._add_labels(plan["hops"], plan["folds"])
            yield from self._fit(name := "label channels", epochs)
        yield from self._fit(f"{name} and longer training", 3 * epochs)

    def _fit(self, name: str, epochs: int) -> Iterator[tuple[str, nn.Module, Scorer]]:
        settings, train = self.run["train"], self.train
        shape = DataShape(self.widths, self.classes, len(train), len(self.y), extra=self.extra)
        keys = self.run["model"] | {"focus": "all"}  # The rows hold every channel.
        model = GsanPlus(GsanPlusConfig(**keys), shape).to(train.device)
        model.calibrate(*(rows[self._shuffled()[:CALIBRATION_ROWS]] for rows in self.inputs))
        optimiser = torch.optim.AdamW(
            model.parameters(), settings["lr"], weight_decay=settings["weight_decay"], fused=True
        )
        steps = epochs * -(-len(train) // settings["batch_size"])
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)

        def scores(nodes: Tensor) -> Tensor:
            return evaluate(model, self.inputs, nodes.split(SCORED_AT_ONCE))

        for epoch in range(1, epochs + 1):
            batches = self._shuffled().split(settings["batch_size"])
            train_epoch(model, optimiser, self.inputs, self.y, batches, schedule.step)
            yield f"{name}, epoch {epoch}", model, scores
        outputs = scores(torch.arange(len(self.y), device=train.device)).softmax(1)
        for kind, smoothed in self._smoothed(outputs):
            yield f"{name}, {kind}", model, smoothed.__getitem__

    def _shuffled(self) -> Tensor:
        return self.train[torch.randperm(len(self.train), device=self.train.device)]

    @cached_property
    def _symmetric(self) -> Tensor:
        return self.graph.scaled(self.graph.degrees.rsqrt())

    def _smoothed(self, outputs: Tensor) -> Iterator[tuple[str, Tensor]]:
        """As Wavescale tries them: the neighbours' vote, and Correct and Smooth."""

        def spread(start: Tensor, alpha: float) -> Tensor:
            state = start
            for _ in range(10):
                state = torch.addmm(start, self._symmetric, state, beta=1 - alpha, alpha=alpha)
            return state

        votes = self._symmetric @ outputs.index_fill(0, self.train, 0) + 0.1
        for exponent in (0.5, 1.2):
            yield f"vote {exponent}", outputs * votes**exponent
        known, errors = F.one_hot(self.y[self.train], self.classes).float(), outputs * 0
        errors[self.train] = known - outputs[self.train]
        for kind, start in (("smoothed", outputs), ("corrected", outputs + spread(errors, 0.8))):
            start[self.train] = known
            for alpha in (0.3, 0.5, 0.8):
                yield f"{kind} {alpha}", spread(start, alpha)

    def _add_labels(self, hops: list[int], folds: int) -> None:
        """Class shares and their mass after each of `hops`, where no node hears its own fold."""
        totals = torch.zeros(len(self.y), len(hops), self.classes + 1, device=self.y.device)
        for fold in self._shuffled().tensor_split(folds):
            state = torch.zeros_like(totals[:, 0])
            state[fold] = F.pad(F.one_hot(self.y[fold], self.classes).float(), (0, 1), value=1)
            for hop in range(1, max(hops) + 1):
                state = self._symmetric @ state
                if hop in hops:
                    totals[:, hops.index(hop)] += state.index_fill(0, fold, 0)
        totals[self.train] *= folds / (folds - 1)
        shares, mass = totals.split(self.classes, dim=2)
        self.inputs.append(torch.cat([(shares / (mass + 1e-6)).sqrt(), (1e4 * mass).log1p()], 2))
        self.extra.append([f"labels{hop}" for hop in hops])
        self.widths |= dict.fromkeys(self.extra[-1], self.classes + 1)


def main(folder: Path, run: Path, goal: float, out: Path, device: str) -> None:
    started = time.perf_counter()
    x, edges, tables = read_ogb(folder)
    reading = time.perf_counter() - started
    torch.manual_seed(0)
    tables = {name: table.to(device) for name, table in tables.items()}
    job = Job(x.to(device), edges.to(device), tables, json.loads(run.read_text()))

    def accuracy(scores: Scorer, part: str) -> float:
        return (scores(tables[part]).argmax(1) == job.y[tables[part]]).float().mean().item()

    result: dict[str, Any] = {"reading": reading, "valid": -1.0, "test": None}
    out.mkdir(parents=True)
    for name, model, scores in job.candidates():
        if (valid := accuracy(scores, "valid")) > result["valid"]:
            result |= {"valid": valid, "stage": name}
        if valid >= goal:
            result["test"] = accuracy(scores, "test")
            torch.save(model.cpu().state_dict(), out / "model.pt")
            break
    (out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), Path(sys.argv[4]), sys.argv[5])
