"""The type of a step's matrix products. Weights, normalising and outputs are always float32."""

import torch
from torch import Tensor

from wavescale.models.base import StoredModel
from wavescale.models.fusion import has_tensor_cores

_MOST_DEVIATIONS = 16
"""This far from zero, bfloat16's steps are up to an eighth of a deviation."""
_LEAST_CPU_WORK = 1.5e9
"""Rows times weights. Below it, converting costs more than the quicker products save."""


def products_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled, cache_enabled=False)


def product_type(model: StoredModel, groups: list[Tensor], rows: float) -> torch.dtype:
    """bfloat16 on a GPU that has it, unless that would blur a column of these rows.

    It would where the model multiplies columns as they are, and one's mean dwarfs its deviation.
    A CPU that has it uses it for a model that normalises, if training takes in enough `rows`.
    """
    if groups[0].is_cpu:
        work = rows * sum(parameter.numel() for parameter in model.parameters())
        pays = model.normalises and work >= _LEAST_CPU_WORK and _cpu_has_bfloat16()
        return torch.bfloat16 if pays else torch.float32
    if model.opaque or not has_tensor_cores(groups[0].device):
        return torch.float32
    for group in () if model.normalises else groups:
        deviation, mean = torch.std_mean(group, dim=0, correction=0)
        if ((deviation > 0) & (mean.abs() > _MOST_DEVIATIONS * deviation)).any():
            return torch.float32
    return torch.bfloat16


def _cpu_has_bfloat16() -> bool:
    # Older releases of torch cannot tell.
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
