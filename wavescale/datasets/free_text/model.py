"""A pinned sentence-transformers model, which is loaded where it is first used."""

import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.imports import import_quickly
from wavescale.datasets.free_text.model_files import Pinned, link_vetted, locate, require_library

_IN_USE = threading.Lock()
"""A tokenizer cannot be shared by threads, and one call already takes all cores."""


class TextModel:
    def __init__(self, pinned: Pinned, device: str) -> None:
        self.pinned, self.device = pinned, device

    def __reduce__(self) -> tuple[Any, ...]:
        return TextModel, (self.pinned, self.device)

    def __call__(self, texts: list[str]) -> np.ndarray:
        """float16 [texts, width], in rows of unit length."""
        with _IN_USE:
            vectors = self._network.encode(
                texts, normalize_embeddings=True, show_progress_bar=False
            )
        if not np.isfinite(vectors).all():
            raise UserError(f"{self.pinned.name} gives NaN. Choose another data.text_model.")
        return vectors.astype(np.float16)

    @cached_property
    def _network(self) -> Any:
        require_library()
        with tempfile.TemporaryDirectory() as vetted:
            link_vetted(locate(self.pinned), self.pinned.name, Path(vetted))
            library = import_quickly("sentence_transformers")
            import_quickly("transformers").logging.disable_progress_bar()
            try:
                network = library.SentenceTransformer(
                    vetted,
                    device="cpu",
                    trust_remote_code=False,
                    local_files_only=True,
                    use_kernels=False,  # They are code from the Hub.
                    model_kwargs={"use_safetensors": True},
                )
            except Exception as error:
                cause = str(error).replace(vetted, self.pinned.name).strip().partition("\n")[0]
                raise UserError(
                    f"Cannot load the text model {self.pinned.name} ({cause}). data.text_model "
                    "takes a sentence-transformers model that needs no code of its own."
                ) from error
        # In full precision, so that the vectors of CPUs and GPUs can share a cache.
        return network.float().to(self.device)
