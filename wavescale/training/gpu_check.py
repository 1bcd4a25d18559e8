"""What a job tries on a GPU before it reads any data."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wavescale.common.fast_paths import FastPath, Trial, attempt, fault_of, require_close
from wavescale.common.gpu_memory import upload
from wavescale.filters.kernels.trial import try_triton_hop
from wavescale.models.fusion import has_tensor_cores
from wavescale.models.kernels.trial import try_fused_layers
from wavescale.training.step import Step

_STEPS = 5
"""One runs plainly, one is rehearsed, one captured, and the others replay."""


class GpuReport(NamedTuple):
    unusable: str | None
    """Why not even plain PyTorch runs there."""
    faults: dict[FastPath, str]
    free_share: float
    """Of its memory."""


def check_gpu(trains: bool) -> GpuReport:
    """Try this process's GPU; the fast paths that only training takes, if the job `trains`."""
    try_torch = partial(_try_torch, trains=trains)
    if unusable := attempt(try_torch, torch.device("cuda")):
        return GpuReport(unusable, {}, 0)
    device = torch.device("cuda", torch.cuda.current_device())
    trials: dict[FastPath, Trial] = {FastPath.HOP: try_triton_hop}
    if trains and has_tensor_cores(device):
        trials[FastPath.LAYERS] = try_fused_layers
    if trains:
        trials[FastPath.CAPTURE] = _try_capture
    faults = {}
    for path, trial in trials.items():
        if fault := fault_of(path, device, trial):
            faults[path] = fault
            # Some errors, such as a bad address, spoil CUDA for the rest of the process.
            if attempt(try_torch, device):
                return GpuReport(f"{path.value} left it unusable: {fault}", {}, 0)
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return GpuReport(None, faults, free / total)


def _try_torch(device: torch.device, trains: bool) -> None:
    on_gpu = torch.rand(32, 32, device=device)
    on_host = on_gpu.cpu()
    # Loosely, since a program may have allowed TF32.
    require_close("a matrix product", on_gpu @ upload(on_host, device), on_host @ on_host, 1e-2)
    if trains:
        _weight_change(device, capture=False)
    torch.cuda.empty_cache()


def _try_capture(device: torch.device) -> None:
    replayed, ordinary = (_weight_change(device, capture) for capture in (True, False))
    require_close("a replayed step", replayed, ordinary, 0.02)


def _weight_change(device: torch.device, capture: bool) -> Tensor:
    """What a few steps on changing batches do to a small model."""
    torch.default_generator.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 8)).to(device)

    def summed_loss(batch: Tensor) -> Tensor:
        # Random numbers are drawn, as for dropout, but a replay's need not be an ordinary step's.
        return model(batch + 0 * torch.rand_like(batch)).float().square().sum()

    dtype = torch.bfloat16 if has_tensor_cores(device) else torch.float32
    step = Step(model, summed_loss, average=0.9, dtype=dtype)
    if not capture:
        step.close()
    before = step.weights.clone()
    try:
        for batch in torch.randn(_STEPS, 32, 16).to(device):
            step(batch, count=len(batch), lr=0.01)
        return (step.weights - before).cpu()
    finally:
        step.close()
