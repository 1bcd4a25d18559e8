"""Embedding each distinct text once: on the workers ahead of time, or else where it is read."""

import sys
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.memory import is_in_process
from wavescale.common.progress import Progress, log
from wavescale.datasets.free_text.model import TextModel
from wavescale.datasets.free_text.model_files import Pinned
from wavescale.datasets.free_text.vector_cache import VectorCache, text_key
from wavescale.executor import Executor

CHARACTERS = 1 << 16
"""Of a longer text, the rest is not read. Most models stop far sooner."""
CHUNK = {"cpu": 128, "cuda": 2048}
"""Texts in a task, which is what a killed job loses for each worker."""


def embed_ahead(
    batches: Iterable[list[str]], total: int, model: Pinned, executor: Executor, label: str
) -> None:
    """Bring the vectors of `total` texts into this host's cache."""
    cache, under_way, here = VectorCache(model.revision), set[bytes](), None

    def lacking(progress: Progress) -> Iterator[str]:
        for texts in batches:
            keyed = {key: text for text in texts if (key := text_key(text)) not in under_way}
            cached = cache.get(list(keyed))
            new = {key: text for key, text in keyed.items() if key not in cached}
            under_way.update(new)
            progress.advance(len(texts) - len(new))
            yield from sorted(new.values(), key=len)  # A chunk is padded to its longest.

    with Progress(label, total, "text") as progress:
        chunks = map(list, batched(lacking(progress), CHUNK[executor.device]))
        for texts, vectors in executor.as_completed(TextModel(model, executor.device), chunks):
            if isinstance(vectors, UserError) and not (executor.local or is_in_process(executor)):
                if here is None:
                    log.warning("A worker cannot embed, so this host does: %s", vectors)
                    here = TextModel(model, _own_device())
                vectors = here(texts)
            if isinstance(vectors, Exception):
                raise vectors
            cache.put(keys := [*map(text_key, texts)], vectors)
            under_way.difference_update(keys)
            progress.advance(len(texts))


class Vectors:
    """From texts to their float16 vectors. Those that this host lacks are computed and kept."""

    def __init__(self, model: Pinned) -> None:
        self.model = TextModel(model, "cpu")

    def __call__(self, texts: list[str]) -> np.ndarray:
        cache, keys = VectorCache(self.model.pinned.revision), [*map(text_key, texts)]
        found = cache.get(keys)
        lacking = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        self.model.device = _own_device()
        for some in batched(lacking, CHUNK[self.model.device]):
            cache.put(some, vectors := self.model([lacking[key] for key in some]))
            found.update(zip(some, vectors, strict=True))
        return np.array([found[key] for key in keys])


def _own_device() -> str:
    """The GPU only if this process already works on one."""
    torch = sys.modules.get("torch")
    return "cuda" if torch and torch.cuda.is_initialized() else "cpu"
