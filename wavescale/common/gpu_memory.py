"""How much of a GPU's memory a process may plan for, and copying into it."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_PLANNED_SHARE = 0.85
"""The rest is for the allocator's slack, the libraries' workspaces and short-lived tensors."""
_PIECE_BYTES, _PIECES_IN_FLIGHT = 16 << 20, 4


def gpu_room() -> int:
    """Bytes that this process may still fill on its GPU, within its share if it has only that."""
    free, total = torch.cuda.mem_get_info()
    allowed = total * torch.cuda.get_per_process_memory_fraction()
    room = min(free + torch.cuda.memory_reserved(), allowed) - torch.cuda.memory_allocated()
    return int(room * _PLANNED_SHARE)


class _Uploads(threading.local):
    def __init__(self) -> None:
        self.in_flight: deque[torch.cuda.Event] = deque()


_uploads = _Uploads()


def upload(source: Tensor, device: torch.device | str) -> Tensor:
    """`source.to(device)`, through pinned memory and without waiting for the GPU's other work."""
    if source.is_cuda or torch.device(device).type != "cuda":
        return source.to(device)
    return upload_into(torch.empty(source.shape, dtype=source.dtype, device=device), source)


def upload_into(target: Tensor, source: Tensor) -> Tensor:
    """`target.copy_(source)` for equal shapes, as `upload` does it. `source` is free at once."""
    if source.is_cuda or not target.is_cuda or not source.numel():
        return target.copy_(source)
    rows = max(_PIECE_BYTES * len(source) // source.nbytes, 1)
    for place, piece in zip(target.split(rows), source.split(rows), strict=True):
        # Torch reuses a pinned buffer once its copy is done; until then it would lock more.
        if len(_uploads.in_flight) == _PIECES_IN_FLIGHT:
            _uploads.in_flight.popleft().synchronize()
        pinned = torch.empty(piece.shape, dtype=piece.dtype, pin_memory=True).copy_(piece)
        place.copy_(pinned, non_blocking=True)
        _uploads.in_flight.append(torch.cuda.current_stream(target.device).record_event())
    return target


def fill_in_background(target: Tensor, fill: Callable[[Tensor], object]) -> Callable[[], Tensor]:
    """Start `fill(target)` on a thread and a stream of its own, after the work queued so far.

    Returns the function that gives `target` to the caller's stream once it is filled.
    """
    own, stream = torch.cuda.current_stream(target.device), torch.cuda.Stream(target.device)
    stream.wait_stream(own)

    def work() -> None:
        torch.cuda.set_device(target.device)  # A new thread starts on the first GPU.
        with torch.cuda.stream(stream), torch.inference_mode(target.is_inference()):
            fill(target)

    pool = ThreadPoolExecutor(1)
    running = pool.submit(work)
    pool.shutdown(wait=False)

    def filled() -> Tensor:
        running.result()
        own.wait_stream(stream)
        return target

    return filled
