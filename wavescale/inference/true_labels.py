"""The splits and true labels of a store's nodes, to pick nodes by and to write beside answers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from wavescale.common.ascending import locate
from wavescale.common.errors import UserError
from wavescale.datasets.source import NO_SPLIT, PARTS, Labels, Source
from wavescale.inference.snapshot_labels import split_in
from wavescale.models.objectives import Columns
from wavescale.runs.run import Run
from wavescale.store import Store

_SPLIT_NAMES = pa.array([None, *PARTS])


@dataclass(frozen=True)
class TrueLabels:
    labels: Labels
    """Of the store's nodes, with one split. They may have classes that the run has not."""

    @classmethod
    def of(cls, run: Run, store: Store, snapshot: Source | None = None) -> Self:
        """Those of `snapshot`, which `store` may serve under other labels; else the store's."""
        labels = snapshot.labels() if snapshot else store.labels()
        if labels is None:
            nothing = np.empty(0, np.int64), run.objective.missing(0), np.empty((1, 0), np.int8)
            return cls(Labels(run.model.task, *nothing))
        codes = labels.splits[split_in(run, labels)]
        if labels.drawn and (codes == PARTS["train"]).all():  # A snapshot without a split.
            codes = np.full_like(codes, NO_SPLIT)
        nodes = store.order.positions()[labels.nodes] if snapshot else labels.nodes
        order = np.argsort(nodes)
        values, splits = labels.values[order], codes[None, order]
        return cls(replace(labels, nodes=nodes[order], values=values, splits=splits))

    def nodes(self, part: str) -> np.ndarray:
        """The `train`, `valid` or `test` nodes, ascending."""
        if not len(nodes := self.labels.part(part, 0).nodes):
            raise UserError(
                f"split={part} picks no node: a split holds only labelled nodes, and none is drawn "
                "for a graph given with data=. Name the nodes with ids_file=, or leave data= out "
                "for the run's own split."
            )
        return nodes

    def columns(self, nodes: np.ndarray) -> Columns:
        """`split`, and the label in the form of `prediction`; null where a node has none."""
        labels, task = self.labels, self.labels.task
        rows, known = locate(nodes, labels.nodes)
        values, names = labels.values[rows[known]], pa.array(task.names)
        columns = {"split": _SPLIT_NAMES.take(labels.splits[0, rows[known]])}
        if task.kind == "multiclass":
            columns["label"] = names.take(values)
        elif task.kind == "multilabel":
            offsets = np.append(0, (values == 1).sum(1).cumsum()).astype(np.int32)
            columns["label"] = pa.ListArray.from_arrays(
                offsets, names.take(np.nonzero(values == 1)[1])
            )
        else:
            headers = ["label"] if task.outputs == 1 else [f"label_{name}" for name in task.names]
            for header, column in zip(headers, values.T, strict=True):
                columns[header] = pa.array(column, mask=np.isnan(column))
        places = pa.array(known.cumsum() - 1, mask=~known)
        return {name: column.take(places) for name, column in columns.items()}
