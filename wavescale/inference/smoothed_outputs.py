"""Correct and Smooth for a run: propagating a model's outputs, and keeping the result with the run.

Each way of smoothing is a channel of a float32 store that borrows the graph of the user's.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.common.errors import NoRoomError, UnreadableError
from wavescale.common.folders import Folder, work_folder
from wavescale.common.gpu_memory import upload
from wavescale.common.memory import Capacity
from wavescale.common.progress import log
from wavescale.datasets.source import Examples
from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.filters.operators import in_whole_vectors
from wavescale.inference.correct_and_smooth import BYTES_PER_VALUE, Smoothing, label_values, smooth
from wavescale.inference.outputs import model_outputs
from wavescale.partitioning.attempt import Attempt, open_attempt
from wavescale.partitioning.column_blocks import ColumnCosts, plan_columns
from wavescale.partitioning.kept_rows import write_rows
from wavescale.partitioning.plan import disk_shortage
from wavescale.partitioning.propagation import ColumnBlock, Propagation
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import RECIPES, Run
from wavescale.runs.tensorfiles import read_tensors
from wavescale.store import Store
from wavescale.store.manifest import REBUILD, Rows, read_sealed

SMOOTH, RESULT = "smooth", "result.json"


@contextmanager
def smoothed_scores(
    run: Run,
    trained: TrainedModel,
    store: Store,
    train: Examples | None,
    executor: Executor,
    memory: str | None,
    scratch: str | None = None,
) -> Iterator[Callable[[np.ndarray], Tensor] | None]:
    """A lookup of nodes' scores after Correct and Smooth, or `None` where it does not apply.

    The run keeps the result in its own store's order. For any other it is made here, and deleted.
    """
    if train is None or not (kept := run.report["smooth"]):
        yield None
        return
    smoothing, scores = Smoothing(**kept["setting"]), trained.objective.scores
    if run.has_labels_of(store) and store.fingerprint == run.store_fingerprint:
        folder = run.folder / RECIPES / SMOOTH / kept["key"]
        if "layout" in kept:
            yield lambda nodes: scores(
                _read_format_1(folder / smoothing.name, nodes, **kept["layout"])
            )
        else:
            read = _open_result(store, folder)
            yield lambda nodes: scores(read(nodes))
        return
    if not (store.complete or np.isin(train.nodes, store.targets).all()):
        log.warning("Correct and Smooth is left out: these rows include no training set.")
        yield None
        return
    with (
        work_folder(scratch, executor.local, run.folder / RECIPES) as parent,
        open_attempt(parent / SMOOTH, parent / SMOOTH, None) as attempt,
    ):
        results = propagate_outputs(attempt, trained, store, train, [smoothing], executor, memory)
        yield lambda nodes: scores(results.gather(smoothing.name, nodes))


def propagate_outputs(
    attempt: Attempt,
    trained: TrainedModel,
    store: Store,
    train: Examples,
    smoothings: Sequence[Smoothing],
    executor: Executor,
    memory: str | None,
) -> Propagation:
    """A channel for each smoothing of the model's outputs for the store's targets."""
    nodes, blocks, width = store.num_nodes, store.block_bytes, trained.task.outputs
    costs = ColumnCosts(
        columns=width,
        column=BYTES_PER_VALUE * nodes,
        fixed=(BYTES_PER_VALUE + BYTES_PER_NODE) * nodes + 2 * max(blocks),
        host_column=8 * nodes,
        host_fixed=16 * nodes,
        adjacency=sum(blocks),
        carried=1,
    )
    plan = plan_columns(Capacity.measure(executor, memory), costs)
    rows, spill = store.manifest["rows"], attempt.spill
    if not store.complete:
        targets = store.targets.astype(np.int32)
        write = partial(write_rows, attempt.folder, targets, np.ones(len(targets), bool))
        rows = attempt.once("rows", write)
    size = 4 * rows["count"] * width
    if shortage := disk_shortage(attempt.folder, 0, spill.folder, (len(smoothings) + 2) * size):
        raise NoRoomError(f"Cannot smooth the model's outputs. {shortage}")
    results = Propagation(
        attempt, _result_store(store, attempt.folder, rows), SMOOTH,
        [smoothing.name for smoothing in smoothings], width, plan, executor.device,
    )  # fmt: skip

    lengths = attempt.receipt("outputs") or []
    if not lengths or not spill.names() >= set(map(_outputs_name, range(len(lengths)))):
        lengths, values = [], trained.objective.values
        for part, (scores,) in model_outputs(trained, store, store.targets, executor, memory):
            # Transposed, so that a block of any width is one range of the array.
            spill.put(_outputs_name(len(lengths)), values(scores).T.contiguous().numpy())
            lengths.append(len(part))
        attempt.record("outputs", lengths)
    results.run(executor, _SmoothingTask(results, smoothings, train, lengths), "smoothing")
    return results


def _outputs_name(index: int) -> str:
    return f"outputs-{index}"


@dataclass(frozen=True)
class _SmoothingTask:
    """What a worker does with a block of the model's outputs."""

    results: Propagation
    smoothings: Sequence[Smoothing]
    train: Examples
    lengths: list[int]
    """Of the slices of nodes in which the outputs were spilled."""

    def __call__(self, block: ColumnBlock) -> None:
        results, columns, width = self.results, block.columns, len(block.columns)
        graph, device = results.graph, results.graph.device
        nodes = upload(torch.from_numpy(results.store.nodes), device)
        # The last column marks the nodes that have an output, to divide by afterwards.
        outputs = torch.zeros(graph.num_nodes, in_whole_vectors(width + 1), device=device)
        outputs[:, -1].index_fill_(0, nodes, 1)
        for index, part in enumerate(nodes.split(self.lengths)):
            span = columns.start * len(part), columns.stop * len(part)
            flat = results.attempt.spill.get(_outputs_name(index), np.float32, *span)
            outputs[part, :width] = upload(torch.from_numpy(flat), device).view(width, -1).T
        train = upload(torch.tensor(self.train.nodes), device)
        labels = label_values(self.train.values, columns)
        labels = upload(F.pad(labels, (0, outputs.shape[1] - 1 - width)), device)
        rows = slice(None) if results.store.complete else nodes
        smoothed = smooth(graph, outputs, train, labels, self.smoothings)
        results.keep(columns, ((way.name, values[rows, :width]) for way, values in smoothed))


def _result_store(store: Store, folder: Folder, rows: Rows) -> Store:
    """A float32 store in `folder`, on the graph of `store`. Its `features` are to be set."""
    manifest = store.manifest.copy()
    bank = manifest["settings"]["bank"] | {"dtype": "float32"}
    manifest.update({"settings": manifest["settings"] | {"bank": bank}, "rows": rows})
    return Store(folder, manifest, base=store.base)


def _open_result(store: Store, folder: Folder) -> Callable[[np.ndarray], Tensor]:
    """A lookup of the rows that a run keeps."""
    result = read_sealed(folder, RESULT)
    kept = _result_store(store, folder, result["rows"])
    kept.manifest["features"] = result["group"]

    def read(nodes: np.ndarray) -> Tensor:
        try:
            return kept.read(kept.channels, nodes)[:, 0]
        except UnreadableError as error:
            remedy = "Restore it, or train again with overwrite=true."
            raise UnreadableError(str(error).replace(REBUILD, remedy)) from error

    return read


def _read_format_1(
    folder: Folder, nodes: np.ndarray, outputs: int, width: int, firsts: list[int]
) -> Tensor:
    """Such runs keep a file for each slice of nodes, from `firsts` on, and `width` columns."""
    result, slices = torch.empty(len(nodes), outputs), np.searchsorted(firsts, nodes, "right") - 1
    for index in np.unique(slices):
        wanted = torch.from_numpy(slices == index)
        for start in range(0, outputs, width):
            file = read_tensors(folder, f"{index}-{start}")[0]
            places = torch.searchsorted(file["nodes"], torch.tensor(nodes)[wanted])
            result[wanted, start : start + width] = file["values"][places]
    return result
