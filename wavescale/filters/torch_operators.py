"""Functions as torch operators, which `torch.compile` and `torch.export` do not look into."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]


def opaque(name: str, empty_result: Function) -> Callable[[Function], Function]:
    """Like `torch.library.custom_op`, whose first call takes a second to import the compiler."""

    def register(function: Function) -> Function:
        full_name = f"wavescale::{name}"
        torch.library.define(full_name, torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(full_name, "default", function)
        torch.library.register_fake(full_name, empty_result)
        return getattr(torch.ops.wavescale, name).default

    return register


def set_adjoint(linear: Any, adjoint: Function) -> None:
    """Give `linear(x, edge_index, edge_weight, setting)` its gradient, from the same arguments."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, edge_index, edge_weight, ctx.setting = inputs
        ctx.save_for_backward(edge_index, edge_weight)

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return adjoint(gradient, *ctx.saved_tensors, ctx.setting), None, None, None

    torch.library.register_autograd(linear, backward, setup_context=remember)
