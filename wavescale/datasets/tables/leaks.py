"""Feature columns that give the label or the split away."""

import json
import shlex
from collections.abc import Iterable

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.copies import CopyCheck
from wavescale.datasets.source import TRAIN, Labels
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.encoder import Column
from wavescale.datasets.tables.split_columns import SPLIT_WORDS


def refuse_copies(
    samples: Iterable[tuple[Column, np.ndarray]], labels: Labels, rows: np.ndarray
) -> None:
    """`samples` are columns' numbers or category codes at those `rows` of the labels."""
    check = CopyCheck(labels, rows, remedies)
    for column, sample in samples:
        if labels.drawn and _looks_like_a_split(column, sample):
            raise UserError(
                f"The column {column['name']} looks like a split, but the nodes would be divided "
                "without it. If it is one, rename it to split, or to train_mask or test_mask. "
                f"Otherwise {remedies(column['name'])}."
            )
        if column["kind"] == "category":
            sample = np.where(sample == -1, np.nan, sample)
        check.refuse(column["name"], sample)


def names_a_split(column: Column) -> bool:
    """Whether its categories are the parts of one."""
    parts = {SPLIT_WORDS.get(word.casefold()) for word in column.get("categories", ())}
    return len(column.get("categories", ())) > 1 and TRAIN in parts and None not in parts


def _looks_like_a_split(column: Column, sample: np.ndarray) -> bool:
    flags = column_key(column["name"]) in ("is_train", "is_test") and len(np.unique(sample)) == 2
    return flags or names_a_split(column)


def remedies(name: str) -> str:
    ignored = shlex.quote(f"data.ignored_columns={json.dumps([name], ensure_ascii=False)}")
    return f"leave it out with {ignored}, or list it among the features in data.feature_columns"
