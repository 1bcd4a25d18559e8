"""What each encoded feature is about, in the user's words. A reason names one such topic."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavescale.datasets.source import Task
from wavescale.datasets.tables.encoder import Column, column_width
from wavescale.datasets.typed.end_features import SIGNATURE_COLUMNS
from wavescale.filters.schema import Schema
from wavescale.serving.columns import ColumnReader
from wavescale.serving.features import TypeFeatures

EMPTY = "(empty)"
SIZE = "(size of all features)"


class Topic(NamedTuple):
    column: str
    value: str | None = None
    has_level: bool = True
    """Whether it can be called high or low."""


type Meaning = tuple[Topic, str | None]
"""Of one feature: its topic and, if that pools a column's categories, its own."""


class Topics:
    def __init__(
        self, meanings: Sequence[Meaning], estimated: np.ndarray | None = None, kind: str = ""
    ) -> None:
        """`estimated` marks what compression has mixed, and `kind` is a type besides the target."""
        self.kind = kind
        places = {topic: at for at, topic in enumerate(dict.fromkeys(m[0] for m in meanings))}
        self.topics, self._categories = list(places), [category for _, category in meanings]
        owners = np.array([places[topic] for topic, _ in meanings])
        self._order = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[self._order], np.arange(len(places) + 1))
        self.estimated = (
            self.pool(np.zeros(len(owners)) if estimated is None else estimated * 1.0) > 0
        )

    def pool(self, values: np.ndarray) -> np.ndarray:
        """From features to topics, on the last axis."""
        return np.add.reduceat(values[..., self._order], self._starts[:-1], axis=-1)

    def describe(
        self, topic: int, contributions: np.ndarray, deviations: np.ndarray
    ) -> tuple[str, str | None, str | None]:
        """Its column, value and level, from one node's numbers for each feature."""
        column, value, has_level = self.topics[topic]
        members = self._order[self._starts[topic] : self._starts[topic + 1]]
        if self._categories[members[0]] is None:
            level = "high" if deviations[members].sum() > 0 else "low"
            return column, value, level if has_level else None
        if not len(present := members[deviations[members] > 0]):
            return column, None, None
        direction = np.sign(contributions[members].sum())
        return (
            column,
            self._categories[present[(direction * contributions[present]).argmax()]],
            "high",
        )


def feature_topics(features: TypeFeatures, schema: Schema, kind: str) -> Topics:
    meanings = [*_of_table(features.own, "x")]
    meanings += [(Topic("(identity)", None, False), None)] * SIGNATURE_COLUMNS * features.signed
    for part in features.parts:
        relation = schema.relations[part.role.relation].name
        sides = (None, "outgoing", "incoming")[: part.role.counts]
        meanings += [(Topic(f"(number of {relation} edges)", side), None) for side in sides]
        for _ in part.role.sides:
            meanings += [
                (topic._replace(column=f"{relation}: {topic.column}"), category)
                for topic, category in _of_table(part.edge_features, "edge_attr")
            ]
    meanings = meanings or [(Topic("(number of edges)"), None)] * features.width
    projection = features.projection
    estimated = None if projection is None else np.append(abs(projection).max(1) != 1, False)
    return Topics([*meanings, (Topic(SIZE), None)], estimated, kind * (kind != schema.target))


def label_topics(task: Task) -> Topics:
    """Of a label channel's columns. Beside a rare class, the other's holds that one's amount."""
    names = [task.names[task.rare]] * 2 if task.rare is not None else task.names
    classes = [(Topic("label", str(name)), None) for name in names]
    return Topics([*classes, (Topic("(number of labels)"), None)])


def _of_table(reader: ColumnReader, vector: str) -> Iterator[Meaning]:
    if reader.columns is None:
        yield from ((Topic(f"{vector}[{at}]"), None) for at in range(reader.width))
    for column in reader.columns or ():
        yield from _of_column(column)


def _of_column(column: Column) -> list[Meaning]:
    name, flag = column["name"], column.get("flag", False)
    width = column_width(column) - flag
    match column["kind"]:
        case "category":
            return [(Topic(name), each) for each in (*column["categories"], *[EMPTY] * flag)]
        case "list" | "sparse":
            topics = [Topic(f"{name}[{at}]") for at in range(width)]
        case "text":
            parts = Topic(name, "(parts of words)", False)
            topics = [Topic(name, word) if word else parts for word in column["words"]]
        case "embedding":
            topics = [Topic(name, None, False)] * width
        case _:
            cycles = (Topic(name, cycle, False) for cycle in ("(weekday)", "(hour)") for _ in "xy")
            topics = [Topic(name), *cycles][:width]
    return [(topic, None) for topic in (*topics, *[Topic(name, EMPTY)] * flag)]
