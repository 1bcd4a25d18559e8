"""The columns of a table that say which nodes train, validate and test."""

import re

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.source import NO_SPLIT, TEST, TRAIN, VALID
from wavescale.datasets.tables.cells import MISSING, Cells, column_key, words
from wavescale.datasets.tables.reading import Table

SPLIT_WORDS = {
    **dict.fromkeys((*MISSING, "unlabelled", "unlabeled"), NO_SPLIT),
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}
_MASK_WORDS = {
    **dict.fromkeys((*MISSING, "0", "0.0", "false", "f", "no", "n"), 0),
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), 1),
}
_MASK_NAME = re.compile(r"(?:(?:mask|is)[ _.-]?)?([a-z]+?)(?:[ _.-]?mask(?:_(\d+))?)?")


def split_columns(table: Table) -> list[str]:
    """All of them, none of which is a feature."""
    return [*_named_splits(table), *_masks(table)]


def splits_in_names(paths: list[str]) -> list[str] | None:
    """For files such as train.csv and ratings_test.csv, the word in each name, if all have one."""
    found = [
        [
            word
            for word in re.findall("[a-z]+", path.rpartition("/")[2].lower())
            if SPLIT_WORDS.get(word)
        ]
        for path in paths
    ]
    is_split = all(len(own) == 1 for own in found) and len({own[0] for own in found}) > 1
    return [own[0] for own in found] if is_split else None


def read_splits(table: Table) -> np.ndarray | None:
    """int8 [splits, rows]."""
    if columns := _named_splits(table):
        return np.hstack(list(table.map(_codes_of_words, columns)))
    if not (masks := _masks(table)):
        return None
    return np.hstack(list(table.map(lambda batch: _codes_of_masks(batch, masks), list(masks))))


def _named_splits(table: Table) -> list[str]:
    """`split`, or `split_0`, `split_1`, … in that order."""
    keys = {column_key(name): name for name in table.columns}
    found = {int(key[6:]): name for key, name in keys.items() if re.fullmatch("split_[0-9]+", key)}
    if found and ("split" in keys or max(found) >= len(found)):
        raise UserError(
            f"{table.name} must have either one column named split, or the columns split_0, "
            "split_1 and so on without a gap. Rename them."
        )
    return [keys["split"]] if "split" in keys else [found[index] for index in sorted(found)]


def mask_of(name: str) -> tuple[int, int] | None:
    """The part and the split that a name such as `val_mask_2` or `is_test` suggests."""
    match = _MASK_NAME.fullmatch(column_key(name))
    part = SPLIT_WORDS.get(match[1], NO_SPLIT) if match else NO_SPLIT
    return (part, int(match[2] or 0)) if match and part else None


def _masks(table: Table) -> dict[str, tuple[int, int]]:
    """Without the word mask, a column such as `is_test` is one only beside one for training."""
    masks = {name: mask for name in table.columns if (mask := mask_of(name))}
    parts = {part for part, _ in masks.values()}
    worded = {name: mask for name, mask in masks.items() if "mask" in column_key(name)}
    return worded or (masks if TRAIN in parts and len(parts) > 1 else {})


def _meanings(cells: Cells, meanings: dict[str, int], problem: str) -> np.ndarray:
    distinct, which = words(cells)
    found = np.array([meanings.get(column_key(word), -1) for word in (*distinct, "")])[which]
    if (found < 0).any():
        raise cells.error(int(found.argmin()), problem)
    return found.astype(np.int8)


def _codes_of_words(batch: list[Cells]) -> np.ndarray:
    problem = "a split is train, valid, test or empty."
    return np.stack([_meanings(cells, SPLIT_WORDS, problem) for cells in batch])


def _codes_of_masks(batch: list[Cells], masks: dict[str, tuple[int, int]]) -> np.ndarray:
    splits = sorted({split for _, split in masks.values()})
    codes = np.zeros((len(splits), len(batch[0].values)), np.int8)
    for cells in batch:
        part, split = masks[cells.name]
        own = codes[splits.index(split)]
        marked = _meanings(cells, _MASK_WORDS, "a mask is true, false, 1, 0 or empty.") > 0
        if (twice := marked & (own != NO_SPLIT)).any():
            raise cells.error(int(twice.argmax()), "another mask has that node too. Keep one.")
        own[marked] = part
    if all(part != TRAIN for part, _ in masks.values()):
        codes[codes == NO_SPLIT] = TRAIN
    return codes
