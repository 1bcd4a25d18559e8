"""Compiles the launches that were written down on the pretend GPU, for real architectures.

python -m tests.pretend_gpu.compilation FILE
"""

import json
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}
"""The most that a block may have, by compute capability."""


class Driver:
    """As much of a driver as compiling takes. Each architecture counts as a device."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def _argument(described):
    if not isinstance(described, dict):
        return described
    dtype = getattr(torch, described["dtype"])
    return torch.empty(32, dtype=dtype)[described["offset"] // dtype.itemsize :]


def compile_launches(lines, capability):
    """How many binaries each kernel has. Raises if one does not build, or would not start."""
    triton.runtime.driver.set_active(Driver(capability))
    binaries = {}
    for module, name, described in map(json.loads, lines):
        kernel = getattr(import_module(module), name)
        arguments = {key: _argument(value) for key, value in described.items()}
        built = kernel.warmup(grid=(1,), **arguments)
        if built.metadata.shared > SHARED_MEMORY[capability]:
            raise RuntimeError(f"{name} has too much shared memory on sm_{capability}: {described}")
        binaries[built.hash] = name
    return Counter(binaries.values())


def main(file):
    lines = sorted(set(file.read_text().splitlines()))
    if not lines:
        raise SystemExit(f"{file} lists no launch.")
    with ProcessPoolExecutor(len(SHARED_MEMORY)) as pool:
        counts = pool.map(partial(compile_launches, lines), SHARED_MEMORY)
        for capability, binaries in zip(SHARED_MEMORY, counts, strict=True):
            print(f"sm_{capability}: {dict(binaries)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
