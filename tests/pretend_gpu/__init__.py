"""A pretend GPU for torch's CPU build, on which the CUDA branches run with real values.

    python -m tests.pretend_gpu -m pytest -m gpu
    python -m tests.pretend_gpu -m wavescale train data=synthetic run=runs/pretend

It refuses what CUDA refuses: tensors of two devices in one operation, and a wait or a copy from the
host inside a capture. It also fails on races between streams and on pinned memory that changes
while it is being copied, and it counts copies and waits. It times nothing, and knows nothing of the
caching allocator, of NCCL's transports or of Inductor. It rests on torch's internals, so it follows
the version in constraints.txt.
"""

import os

LIBRARY_VARIABLE = "WAVESCALE_PRETEND_GPU"
"""The path of the compiled `device.cpp`. Where it is set, the GPU is pretend."""
LAUNCHES_VARIABLE = "WAVESCALE_PRETEND_LAUNCHES"
"""A file to which every process appends its distinct Triton launches."""

ACTIVE = LIBRARY_VARIABLE in os.environ
