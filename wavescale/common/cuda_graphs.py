"""Replaying a function's GPU work from CUDA graphs, with one launch in place of dozens."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavescale.common.fast_paths import FastPath, is_avoided

MOST_GRAPHS = 32


def captured(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """`function`, replayed from CUDA graphs on a GPU that can; see `Captured`."""
    replays = device.type == "cuda" and not is_avoided(FastPath.CAPTURE)
    return Captured(function) if replays else function


class Captured:
    """`function`, replayed from one CUDA graph for each combination of shapes that recurs.

    Its arguments are copied into the graph's own buffers, so keep them small, and close over large
    tensors. It must not wait for the GPU or depend on Python state that changes. Its result is
    valid until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Tensor) -> Any:
        if not all(argument.is_cuda for argument in arguments):
            return self.function(*arguments)
        key = tuple((argument.shape, argument.dtype) for argument in arguments)
        if key not in self.graphs:
            self.calls[key] += 1
            if self.calls[key] == 1 or len(self.graphs) == MOST_GRAPHS:
                return self.function(*arguments)
            copies = [argument.clone() for argument in arguments]
            if self.calls[key] == 2:
                return self._rehearse(copies)
            self._capture(key, copies)
        graph, buffers, result = self.graphs[key]
        for buffer, argument in zip(buffers, arguments, strict=True):
            buffer.copy_(argument)
        graph.replay()
        return result

    def _rehearse(self, copies: list[Tensor]) -> Any:
        """A real call on the capture's stream and alignment, which leaves nothing to set up."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(*copies)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def _capture(self, key: tuple, buffers: list[Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        spare = generator.clone_state()
        try:
            # Other threads go on using CUDA meanwhile: NCCL's watchdog, and feeds that prefetch.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                result = self.function(*buffers)
        except RuntimeError:
            # A failed capture leaves the generator in a state that refuses ordinary draws.
            generator.graphsafe_set_state(spare)
            raise
        self.graphs[key] = graph, buffers, result
