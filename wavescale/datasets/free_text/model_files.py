"""The files of a sentence-transformers model: finding them, pinning them and vetting them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from wavescale.common.cache import require_may_download
from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets.fingerprints import File, digest, file_digest

_SUFFIXES = (".json", ".txt", ".model", ".safetensors")
"""Settings, vocabularies and weights. The library is shown no other file."""
_OTHER_FORMATS = ("onnx", "openvino")
_MODULES = ("Transformer", "StaticEmbedding", "Pooling", "Dense", "LayerNorm", "Normalize")
_POINTERS = {
    "base_model_name_or_path",
    "tokenizer_name_or_path",
    "transformers_weights",
    "gguf_file",
    "kernel_config",
    "quantization_config",
}
"""Settings that make the library fetch kernels, or files that the revision does not pin."""
_LONGEST_WAIT = 86_400


class Pinned(NamedTuple):
    name: str
    """On the Hugging Face Hub, or a folder's absolute path."""
    revision: str
    """The commit, or the digest of the folder's files."""

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()


def require_library() -> None:
    if not find_spec("sentence_transformers"):
        raise UserError(
            "data.text_model needs the package sentence-transformers, which is Wavescale's extra "
            "`text`: pip install sentence-transformers. Without that key, words are hashed."
        )


def pin(name: str) -> Pinned:
    """The model as it is now, downloaded if need be."""
    require_library()
    if (folder := Path(name).expanduser()).is_dir():
        return Pinned(str(folder.resolve()), _folder_digest(folder))
    if name.startswith(("/", ".", "~")):
        raise UserError(f"data.text_model={name} is not a folder. Correct the path.")
    name = name if "/" in name else f"sentence-transformers/{name}"
    return Pinned(name, _download(name, None).name)


def locate(model: Pinned) -> Path:
    """The folder with exactly that revision."""
    if not model.is_folder:
        return _download(*model)
    if not (folder := Path(model.name)).is_dir() or _folder_digest(folder) != model.revision:
        raise UserError(
            f"The text model in {folder} is gone or has changed since the run was trained. Put "
            "the same files back there, or train again."
        )
    return folder


def link_vetted(folder: Path, name: str, target: Path) -> None:
    """Fill `target` with links to the files that can be loaded without running any of them."""
    files = _files(folder)
    if not any(file.suffix == ".safetensors" for file in files):
        raise UserError(
            f"The text model {name} has no safetensors weights, and others can hold code. Choose "
            "another data.text_model, or save this one with SentenceTransformer.save()."
        )
    for file in files:
        if reason := next(_objections(folder / file), None):
            raise UserError(
                f"The text model {name} is refused: its {file} {reason}. Wavescale runs no code "
                "that comes with a model. Choose another data.text_model."
            )
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (target / file).symlink_to(folder / file)


def _objections(file: Path) -> Iterator[str]:
    if file.suffix != ".json" or file.name in ("tokenizer.json", "vocab.json", "added_tokens.json"):
        return
    try:
        settings = list(_settings(json.loads(file.read_bytes())))
    except ValueError:
        yield "is not JSON"
        return
    for key, value in settings:
        if file.name == "modules.json" and key == "type":
            package, *_, module = f"{value}".split(".") * 2
            if package != "sentence_transformers" or module not in _MODULES:
                yield f"names the module {value}"
        elif key == "weight_map":
            yield from (f"names {v}" for v in value.values() if not v.endswith(".safetensors"))
        # An implementation with a slash is a repository of kernels.
        elif (key in _POINTERS and value) or ("_implementation" in key and "/" in f"{value}"):
            yield f"sets {key}"


def _settings(content: Any) -> Iterator[tuple[str, Any]]:
    """Keys and their values, at any depth."""
    if isinstance(content, dict):
        yield from content.items()
        content = list(content.values())
    for each in content if isinstance(content, list) else ():
        yield from _settings(each)


def _files(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [f for f in folders if not f.startswith(".") and f not in _OTHER_FORMATS]
        found += [Path(parent, n).relative_to(folder) for n in names if n.endswith(_SUFFIXES)]
    return sorted(found)


def _folder_digest(folder: Path) -> str:
    return digest([(str(file), file_digest(File.local(folder / file))) for file in _files(folder)])


def _download(name: str, revision: str | None) -> Path:
    """A snapshot in the Hub's own cache. Its name is the commit."""
    from huggingface_hub import constants, snapshot_download, utils

    # A timeout that is meant as "never" overflows the client's sockets.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)

    def snapshot(cached: bool) -> Path:
        with utils.disable_progress_bars():
            found = snapshot_download(
                name,
                revision=revision,
                allow_patterns=[f"*{suffix}" for suffix in _SUFFIXES],
                ignore_patterns=[f"{folder}/*" for folder in _OTHER_FORMATS],
                local_files_only=cached,
            )
        return Path(found)

    if revision:
        with suppress(OSError):
            return snapshot(cached=True)
    require_may_download(f"The text model {name}")
    log.info("Fetching the text model %s", name)
    try:
        return snapshot(cached=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        remedy = (
            f"The run needs its revision {revision}: check the network, or copy it into HF_HOME."
            if revision
            else "Check the name and the network, or give data.text_model a model's folder."
        )
        raise UserError(f"Cannot get the text model {name} ({cause}). {remedy}") from error
