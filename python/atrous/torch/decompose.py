"""The few ops that are taken apart before the graph is split in two, so that less is saved for the backward pass.

All others stay whole until they are lowered. One that atrous does not take then runs in PyTorch's own kernel."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .hlo import TYPES
from .tensor import working_type

aten = torch.ops.aten
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _decomposes(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def where_it_helps(x: Tensor, *args: Any, **kwargs: Any) -> Any:
            is_ours = x.device.type == "cpu" and x.dtype in TYPES and x.is_floating_point()
            return function(x, *args, **kwargs) if is_ours and x.layout == torch.strided else NotImplemented

        DECOMPOSITIONS.update(dict.fromkeys(ops, where_it_helps))
        return function

    return register


# The partitioner computes a value again only for users that it knows to be elementwise.
for _op, _function in get_decompositions(
    [
        aten.hardswish_backward,
        aten.hardsigmoid_backward,
        aten.hardtanh_backward,
        aten.leaky_relu_backward,
        aten.elu_backward,
    ]
).items():
    if not _op._schema.is_mutable:
        _decomposes(_op)(_function)


@_decomposes(aten.hardsigmoid.default)
def _hardsigmoid(x: Tensor) -> Tensor:
    """A division would take longer than all the rest. Six times the reciprocal still rounds to 1."""
    return ((x.to(working_type(x.dtype)) + 3).clamp(0, 6) * (1 / 6)).to(x.dtype)


@_decomposes(aten.hardswish.default)
def _hardswish(x: Tensor) -> Tensor:
    wide = x.to(working_type(x.dtype))
    return (wide * _hardsigmoid(wide)).to(x.dtype)


@_decomposes(aten.rrelu_with_noise_functional.default)
def _rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: Any = None
) -> Any:
    """In eval mode it draws nothing."""
    return NotImplemented if training else (aten.leaky_relu(x, (lower + upper) / 2), torch.zeros_like(noise))


def _mish_terms(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """tanh(softplus(x)) is n / (n + 2), where n = e * (e + 2) and e = exp(x). From 25 on it is 1, even in f64."""
    capped = x.to(working_type(x.dtype)).clamp(max=25)
    e = capped.exp()
    return capped, e, e * (e + 2)


@_decomposes(aten.mish.default)
def _mish(x: Tensor) -> Tensor:
    _, _, n = _mish_terms(x)
    return (x * (n / (n + 2))).to(x.dtype)


@_decomposes(aten.mish_backward.default)
def _mish_backward(dy: Tensor, x: Tensor) -> Tensor:
    capped, e, n = _mish_terms(x)
    return (dy * ((n + 4 * capped * (e * (e + 1) / (n + 2))) / (n + 2))).to(dy.dtype)


# ---- Normalizations. The backward pass then makes their results again, from their inputs and statistics. ----


def _channels(vector: Tensor, rank: int) -> Tensor:
    return vector.view(-1, *[1] * (rank - 2))


def _affine(centred: Tensor, scale: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = centred * _channels(scale if weight is None else scale * weight, centred.ndim)
    return y if bias is None else y + _channels(bias, centred.ndim)


def _statistics_type(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    return next((parameter for parameter in parameters if parameter is not None), x).dtype


@_decomposes(aten._native_batch_norm_legit_functional.default)
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    means: Tensor,
    variances: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not training:
        return NotImplemented
    wide, dtype = x.to(working_type(x.dtype)), _statistics_type(x, weight, means)
    variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)], correction=0)
    scale, count = torch.rsqrt(variance + eps), x.numel() // x.shape[1]
    y = _affine(wide - _channels(mean, x.ndim), scale, weight, bias).to(x.dtype)
    new_means = momentum * mean + (1 - momentum) * means
    new_variances = momentum * (variance * count / (count - 1)) + (1 - momentum) * variances
    return y, mean.to(dtype), scale.to(dtype), new_means.to(means.dtype), new_variances.to(variances.dtype)


@_decomposes(aten.native_layer_norm.default)
def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    if 0 in shape:
        return NotImplemented
    wide, dtype = x.to(working_type(x.dtype)), _statistics_type(x, weight, bias)
    variance, mean = torch.var_mean(wide, list(range(-len(shape), 0)), correction=0, keepdim=True)
    scale = torch.rsqrt(variance + eps)
    y = (wide - mean) * scale
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return y.to(x.dtype).contiguous(), mean.to(dtype), scale.to(dtype)


# ---- Pooling and padding ----


def _with_narrow_indices(op: Any, rank: int) -> Callable[..., Any]:
    """The partitioner saves the indices where they are narrowest."""

    def pool(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with _whole(op):
            y, indices = op(x, *args, **kwargs)
        plane = functools.reduce(lambda a, b: a * b, x.shape[-rank:])
        fits = [t for t in (torch.int16, torch.int32) if statically_known_true(plane <= torch.iinfo(t).max)]
        return y, indices.to(fits[0]).to(torch.int64) if fits else indices

    return pool


def _without_input(op: Any) -> Callable[..., Any]:
    """This gradient reads only the shape of the forward input, which then need not be saved."""

    def gradient(dy: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with _whole(op):
            return op(dy, torch.zeros((), dtype=x.dtype, device=x.device).expand(x.shape), *args, **kwargs)

    return gradient


@contextlib.contextmanager
def _whole(op: Any) -> Iterator[None]:
    """Lets a decomposition call the op that it stands for."""
    table = get_proxy_mode().decomposition_table
    decomposition = table.pop(op)
    try:
        yield
    finally:
        table[op] = decomposition


for _op, _rank in ((aten.max_pool2d_with_indices.default, 2), (aten.max_pool3d_with_indices.default, 3)):
    _decomposes(_op)(_with_narrow_indices(_op, _rank))

for _name in (
    "max_pool{}d_with_indices",
    "avg_pool{}d",
    "_adaptive_avg_pool{}d",
    "adaptive_max_pool{}d",
    "reflection_pad{}d",
    "replication_pad{}d",
):
    for _rank in (1, 2, 3) if "pad" in _name else (2, 3):
        _op = getattr(aten, _name.format(_rank) + "_backward").default
        _decomposes(_op)(_without_input(_op))


@_decomposes(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask as eager would, in the order of x's memory. It needs no x for that, so the draw cuts no
    region in two."""
    if train is False or p == 1:
        return NotImplemented
    order = x.dim_order()
    drawn = aten.bernoulli.p(torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device), 1 - p)
    kept = drawn.permute([order.index(axis) for axis in range(x.ndim)])
    return x * kept * (1 / (1 - p)), kept
