"""Microbatches of training rows, streamed from the host's memory or its disk into two buffers."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import torch
from torch import Tensor

from wavescale.common.errors import NoRoomError
from wavescale.common.options import format_size
from wavescale.common.resources import free_disk, scratch_folder, threads
from wavescale.inference.stored_rows import StoredRows

BUFFERS = 2
Microbatch = list[Tensor]
"""Consecutive rows of each group's table."""


def split_microbatches(tables: list[Tensor], strata: int) -> list[Microbatch]:
    return [
        list(microbatch)
        for microbatch in zip(*(table.split(strata) for table in tables), strict=True)
    ]


def pinned(rows: StoredRows, count: int, stack: ExitStack) -> list[Tensor]:
    """Page-locked tables. Torch's own would round their sizes up to a power of two."""
    runtime, tables = torch.cuda.cudart(), []
    for shape in rows.allocate(count, "meta"):
        # Whole pages, so that no other allocation is locked with them.
        size = shape.nbytes + -shape.nbytes % mmap.PAGESIZE
        spare = torch.empty(size + mmap.PAGESIZE, dtype=torch.uint8)
        pages = spare[-spare.data_ptr() % mmap.PAGESIZE :][:size]
        torch.cuda.check_error(runtime.cudaHostRegister(pages.data_ptr(), size, 0))
        stack.callback(_unpin, pages)
        tables.append(pages[: shape.nbytes].view(shape.dtype).view(shape.shape))
    return tables


def _unpin(pages: Tensor) -> None:
    torch.cuda.synchronize()
    torch.cuda.cudart().cudaHostUnregister(pages.data_ptr())


class MicrobatchFile:
    """A worker's microbatches, each contiguous, in a nameless file that no crash leaves behind."""

    def __init__(
        self,
        rows: StoredRows,
        microbatches: int,
        strata: int,
        scratch: str | None,
        stack: ExitStack,
    ) -> None:
        folder = scratch_folder(scratch)
        self.strata, self.microbatch_bytes = strata, strata * rows.row_bytes
        if (size := microbatches * self.microbatch_bytes) > free_disk(folder):
            raise NoRoomError(
                f"Streaming needs {format_size(size)} of disk in {folder}: "
                "set scratch= to a larger disk, or add memory or workers."
            )
        folder.mkdir(parents=True, exist_ok=True)
        self.file = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self.readers = stack.enter_context(ThreadPoolExecutor(threads()))

    def write(self, strata: slice, parts: list[Tensor]) -> None:
        """Store `[strata, microbatches, channels, width]` of each group."""
        start = 0
        for part in parts:
            row_bytes = part[0, 0].nbytes
            for microbatch, values in enumerate(part.transpose(0, 1).contiguous().numpy()):
                self.file.seek(
                    microbatch * self.microbatch_bytes + start + strata.start * row_bytes
                )
                self.file.write(values)
            start += self.strata * row_bytes
        self.file.flush()

    def read(self, microbatch: int, into: Microbatch) -> Future[None]:
        return self.readers.submit(self._read, microbatch * self.microbatch_bytes, into)

    def _read(self, offset: int, into: Microbatch) -> None:
        for table in into:
            rest = table.numpy().data.cast("B")
            while rest:
                count = os.preadv(self.file.fileno(), [rest], offset)
                if not count:
                    raise OSError("The scratch file of training rows was cut short.")
                rest, offset = rest[count:], offset + count


class Uploader:
    """Copies microbatches to the GPU on a stream of its own, so that copying overlaps the steps."""

    def __init__(self, buffers: list[list[Microbatch]]) -> None:
        self.buffers, self.stream = buffers, torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        self.filled = [torch.cuda.Event() for _ in buffers]
        self.used = [torch.cuda.Event() for _ in buffers]

    def upload(self, buffer: int, microbatches: list[Microbatch]) -> None:
        self.stream.wait_event(self.used[buffer])
        with torch.cuda.stream(self.stream):
            for target, source in zip(self.buffers[buffer], microbatches, strict=True):
                for table, part in zip(target, source, strict=True):
                    table.copy_(part, non_blocking=True)
            self.filled[buffer].record()
        self.filled[buffer].wait()


def from_host(
    order: list[list[int]], microbatches: list[Microbatch], uploader: Uploader
) -> Iterator[int]:
    """Yield the buffer that holds each step's microbatches."""
    for step, wanted in enumerate(order):
        buffer = step % BUFFERS
        uploader.upload(buffer, [microbatches[microbatch] for microbatch in wanted])
        yield buffer
        uploader.used[buffer].record()


def from_disk(
    order: list[list[int]],
    file: MicrobatchFile,
    buffers: list[list[Microbatch]],
    uploader: Uploader | None,
) -> Iterator[int]:
    """As `from_host`, reading ahead into the host's `buffers`."""

    def read(step: int) -> list[Future[None]]:
        return (
            list(map(file.read, order[step], buffers[step % BUFFERS])) if step < len(order) else []
        )

    reading = [read(step) for step in range(BUFFERS)]
    for step in range(len(order)):
        buffer = step % BUFFERS
        for future in reading[buffer]:
            future.result()
        if uploader:
            uploader.upload(buffer, buffers[buffer])
        yield buffer
        if uploader:
            uploader.used[buffer].record()
            uploader.filled[buffer].synchronize()
        reading[buffer] = read(step + BUFFERS)
