"""Triton's launches on the pretend GPU: checked, written down, and run in the interpreter."""

import json
import os
from functools import partial
from pathlib import Path

import torch
from triton.runtime.interpreter import InterpretedFunction

from tests.pretend_gpu import LAUNCHES_VARIABLE, timeline
from tests.pretend_gpu.tensors import ChosenRows, on_host

MOST_INTERPRETED_NODES = 32
"""The interpreter takes milliseconds a row, so on a larger graph the CPU's hop stands in."""
_LARGEST_GRID = 2**31 - 1, 65_535, 65_535

_interpret, _call = InterpretedFunction.run, InterpretedFunction.__call__
_seen, _patched = set(), set()


def launch(kernel, *arguments, grid, warmup, **named):
    named = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    tensors = [value for value in named.values() if isinstance(value, torch.Tensor)]
    if not all(tensor.is_cuda for tensor in tensors):
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    if any(size > most for size, most in zip(grid, _LARGEST_GRID, strict=False)):
        raise RuntimeError("Triton Error [CUDA]: invalid argument")
    _write_down(kernel, named)
    if named.get("index") is not None:
        tensors[0] = ChosenRows(named["table"], named["index"])
    run = partial(_run, kernel, grid, {name: on_host(value) for name, value in named.items()})
    # Which of its tensors a kernel writes is unknown, so only its reads can be seen to race.
    if graph := timeline.capturing():
        graph.work.append((kernel.__name__, tensors, [], run))
    else:
        timeline.enqueue(kernel.__name__, tensors, [])
        run()


def call(function, *arguments, **named):
    """A call within a kernel. Triton would patch its language anew for each, which is slow."""
    if function.fn.__module__ in _patched:
        return function.rewrite()(*arguments, **named)
    _patched.add(function.fn.__module__)
    return _call(function, *arguments, **named)


def _write_down(kernel, named):
    """With all that Triton specialises on: types, alignments and the values of numbers."""
    described = {
        name: {"dtype": str(value.dtype).removeprefix("torch."), "offset": value.data_ptr() % 16}
        if isinstance(value, torch.Tensor)
        else value
        for name, value in named.items()
    }
    line = json.dumps([kernel.fn.__module__, kernel.__name__, described])
    if line not in _seen and (file := os.environ.get(LAUNCHES_VARIABLE)):
        _seen.add(line)
        with Path(file).open("a") as log:
            log.write(line + "\n")


def _run(kernel, grid, named):
    if kernel.fn.__module__.endswith("triton_hop") and len(named["y"]) > MOST_INTERPRETED_NODES:
        if named.get("long_rows", "another kernel") is None:
            _hop_on_the_cpu(**named)
        return
    # The interpreter has no arithmetic in bfloat16, so such tensors are widened for the launch.
    narrow = {n: v for n, v in named.items() if getattr(v, "dtype", None) == torch.bfloat16}
    wide = {n: torch.empty_strided(v.shape, v.stride()).copy_(v) for n, v in narrow.items()}
    _patched.clear()
    with torch.no_grad():
        _interpret(kernel, grid=grid, warmup=False, **named | wide)
        for name, values in wide.items():
            narrow[name].data.copy_(values)


def _hop_on_the_cpu(*, start, offsets, columns, weights, y, degree, **named):
    """What the launch for a block's short rows and those for its long ones do together."""
    from wavescale.filters import Graph, Operator, RowBlock
    from wavescale.filters.kernels import cpu_hop
    from wavescale.filters.operators import Outputs

    shares = named["rate"], named["own_share"], named["loop"], bool(named["isolated_share"])
    graph = Graph(len(y), [RowBlock(start, offsets, columns, weights)], "cpu", degree)
    outputs = Outputs(*(named[field] for field in Outputs._fields))
    cpu_hop.step(graph, Operator(named["exponent"], *shares), y, outputs)
