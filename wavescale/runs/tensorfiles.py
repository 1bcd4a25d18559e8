"""The file format of models and checkpoints: safetensors, with a JSON header and a checksum."""

import json
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder

FORMAT = 2
"""The version of every file in a run. Each release reads all versions up to its own."""


def write_tensors(folder: Folder, name: str, tensors: dict[str, Tensor], header: Any) -> None:
    # Copies, because safetensors refuses views of one buffer.
    tensors = {
        key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()
    }
    text = json.dumps(header)
    metadata = {"version": str(FORMAT), "header": text, "xxh3": _checksum(tensors, text)}
    folder.write_bytes(name, safetensors.torch.save(tensors, metadata))


def read_tensors(folder: Folder, name: str) -> tuple[dict[str, Tensor], Any]:
    content = folder.read_bytes(name)
    damaged = f"{folder / name} is damaged: restore it, or train again with overwrite=true."
    try:
        tensors = safetensors.torch.load(content)
        # safetensors gives the metadata only of local files; it follows an 8-byte length.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])[
            "__metadata__"
        ]
        version, text, checksum = int(metadata["version"]), metadata["header"], metadata["xxh3"]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(damaged) from error
    require_readable(folder / name, version)
    if checksum != _checksum(tensors, text):
        raise UserError(damaged)
    return tensors, json.loads(text)


def require_readable(file: Folder, version: int) -> None:
    if version > FORMAT:
        raise UserError(
            f"{file} has format {version}, newer than this release's {FORMAT}: upgrade wavescale."
        )


def _checksum(tensors: dict[str, Tensor], header: str) -> str:
    digest = xxhash.xxh3_64(header.encode())
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
