"""Replaces a few of torch.nn.functional's calls in dynamo's graph, whose usual traces would run slowly or differ.

PyTorch traces `interpolate` as indexing, whose gradient is a scatter. It traces `instance_norm` as a batch norm on a
view that merges batch and channels, which no channels-last tensor has. It traces a circular `pad` as writes to views,
each of which copies the whole tensor. And its trace of `batch_norm` keeps a transposed input's strides, which eager's
kernel does not.

Each substitute first makes the usual call, which checks the arguments and gives the result's shape and type. Where its
value goes unused, it is dropped from the graph as dead code."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# For each mode, the name in ATen, and whether it takes align_corners.
MODES = {
    "nearest": ("upsample_nearest", False),
    "nearest-exact": ("_upsample_nearest_exact", False),
    "linear": ("upsample_linear", True),
    "bilinear": ("upsample_bilinear", True),
    "trilinear": ("upsample_trilinear", True),
    "bicubic": ("upsample_bicubic", True),
}


@torch.library.custom_op("atrous::interpolate", mutates_args=())
def interpolate(
    x: Tensor, sizes: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    y = functional.interpolate(x, None if scales else sizes, scales, mode, align_corners or None)
    return y.contiguous(memory_format=suggest_memory_format(x))


@torch.library.custom_op("atrous::interpolate_backward", mutates_args=())
def interpolate_backward(
    dy: Tensor, sizes: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    """The sizes are those of x. ATen's own op cannot be traced with a symbolic batch."""
    name, has_corners = MODES[mode]
    op = getattr(torch.ops.aten, f"{name}{len(sizes)}d_backward").default
    dx = op(dy, dy.shape[2:], (*dy.shape[:2], *sizes), *[align_corners] * has_corners, *(scales or ()))
    return dx.contiguous(memory_format=suggest_memory_format(dy))


@interpolate.register_fake
@interpolate_backward.register_fake
def _resized(x: Tensor, sizes: Sequence[int], *_: Any) -> Tensor:
    return torch.empty((*x.shape[:2], *sizes), dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = inputs[0].shape[2:], *inputs[2:]


interpolate.register_autograd(
    lambda ctx, dy: (interpolate_backward(dy, *ctx.arguments), None, None, None, None), setup_context=_remember
)


def _is_transformed(x: Tensor) -> bool:
    """Is it under torch.func, or has it a tangent? Our ops have a rule for the backward pass alone. The level is given
    since dynamo's graph enters it without telling `forward_ad`."""
    return torch._C._are_functorch_transforms_active() or forward_ad.unpack_dual(x, level=0).tangent is not None


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    usual = functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if mode not in MODES or antialias or not input.is_floating_point() or input.device.type != "cpu":
        return usual
    if _is_transformed(input):
        return usual
    scales = None
    if scale_factor is not None and not recompute_scale_factor:
        each = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.ndim - 2)
        scales = [float(scale) for scale in each]
    return interpolate(input.to(usual.dtype), usual.shape[2:], mode, bool(align_corners), scales)


def _instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    usual = functional.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    if running_mean is not None or running_var is not None or not input.numel() or input.device.type != "cpu":
        return usual
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    y = functional.group_norm(x, x.shape[1], *(None if p is None else p.to(x.dtype) for p in (weight, bias)), eps)
    return y.to(usual.dtype).contiguous()


def _batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    usual = functional.batch_norm(input, *args, **kwargs)
    return usual.contiguous() if input.ndim < 4 and input.device.type == "cpu" else usual


def _pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    usual = functional.pad(input, pad, mode, value)
    if mode != "circular" or any(width < 0 for width in pad) or input.device.type != "cpu":
        return usual
    with torch.autocast("cpu", enabled=False):
        for i, (low, high) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
            axis = -1 - i
            input = torch.cat([input.narrow(axis, input.shape[axis] - low, low), input], axis)
            input = torch.cat([input, input.narrow(axis, low, high)], axis)
    return input.contiguous()


SUBSTITUTES: dict[Any, Callable[..., Tensor]] = {
    functional.interpolate: _interpolate,
    functional.instance_norm: _instance_norm,
    functional.batch_norm: _batch_norm,
    torch._C._nn.pad: _pad,
}


class Substituting(TorchFunctionMode):  # type: ignore[misc]
    """Substitutes the calls of a model that is traced by running it, as in an export."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (SUBSTITUTES | {functional.pad: _pad}).get(func, func)(*args, **kwargs or {})


@contextlib.contextmanager
def substitute(module: GraphModule) -> Iterator[None]:
    """Substitutes the calls in dynamo's graph, and then restores them."""
    graphs = [inner for inner in module.modules() if isinstance(inner, GraphModule)]
    nodes = {
        node: node.target
        for inner in graphs
        for node in inner.graph.nodes
        if node.op == "call_function" and node.target in SUBSTITUTES
    }
    for node, target in nodes.items():
        node.target = SUBSTITUTES[target]
    try:
        yield
    finally:
        for node, target in nodes.items():
            node.target = target
