"""Reductions, scans and sorts."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..tensor import Tensor, apply, binary_body, body, emit_several, identity, positions, resized, where
from .elementwise import exp, log
from .table import Call, aten, lowers, only_if, prims

Axes = Sequence[int] | int | None


def axes_of(x: Tensor, given: Axes) -> list[int]:
    """To most ops, no axes means all of them."""
    if isinstance(given, int):
        given = [given]
    return sorted(map(x.axis, given)) if given and x.rank else list(range(x.rank))


def _reduce(op: str, c: Call, x: Tensor, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return x.to(c.dtype).widen().reduce(op, axes_of(x, axes)).reshape(c.shape)


for _op, _ops in {
    "add": [aten.sum],
    "multiply": [aten.prod],
    "maximum": [aten.amax, aten.max.default],
    "minimum": [aten.amin, aten.min.default],
}.items():
    lowers(*_ops)(functools.partial(_reduce, _op))


def _reduce_just(
    op: str, c: Call, x: Tensor, axes: Axes = None, keepdim: bool = False, *, output_dtype: Any = None
) -> Tensor:
    """For ops to which an empty list of axes means none."""
    x = x.to(torch.bool) if op in ("and", "or") else x.widen()
    return x.reduce(op, [] if axes in ([], ()) else axes_of(x, axes)).reshape(c.shape)


for _op, _reduction in {
    "or": aten.any,
    "and": aten.all,
    "add": prims.sum,
    "multiply": prims.prod,
    "maximum": prims.amax,
    "minimum": prims.amin,
}.items():
    lowers(_reduction)(functools.partial(_reduce_just, _op))


@lowers(aten.mean)
def _mean(c: Call, x: Tensor, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return _reduce("add", c, x, axes) / x.count(axes_of(x, axes))


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean, and the sum of squares about it.

    A row is read twice, from cache. The second pass also finds the first mean's error, so a flat row's variance is 0.
    Down columns that pass would go to memory, so both sums are made at once, in f64. What cancels there is a standard
    deviation of less than one rounding of the mean in f32, which counts as 0."""
    count = x.count(axes)
    if x.dtype == torch.float64 or not x.order or x.order[-1] in axes:
        mean = x.sum(axes) / count
        squares, rest = ((x - mean) * (x - mean)).sum(axes), (x - mean).sum(axes)
        error = where(squares < math.inf, rest / count, 0)
        return mean + error, where(squares < math.inf, apply("maximum", squares - rest * error, 0), squares)
    wide = x.to(torch.float64)
    mean = wide.sum(axes) / count
    squares = (wide * wide).sum(axes)
    spread = squares - wide.sum(axes) * mean
    return mean.to(x.dtype), where(spread < squares * 2.0**-48, 0, spread).to(x.dtype)


@lowers(aten.var_mean.correction)
def _variance_and_mean(
    c: Call, x: Tensor, axes: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Tensor]:
    axes = axes_of(x, axes)
    mean, squares = moments(x.widen(), axes)
    return [
        (squares / max(x.count(axes) - (1 if correction is None else correction), 0)).reshape(c.shape),
        mean.reshape(c.shape),
    ]


lowers(aten.var.correction)(lambda c, *args, **options: _variance_and_mean(c, *args, **options)[0])
lowers(prims.var)(lambda c, x, axes, correction=1: _variance_and_mean(c, x, axes, correction=correction)[0])


def _extreme(op: str, c: Call, x: Tensor, axis: int | None = None, keepdim: bool = False) -> list[Tensor]:
    if axis is None or not x.rank:
        x, axis = x.reshape([math.prod(x.shape)]), 0
    axis = x.axis(axis)
    best, places = x.reduce(op, [axis]), positions(x, axis)
    first = where(x.compare("EQ", best) | x.is_nan(), places, torch.iinfo(places.dtype).max).reduce("minimum", [axis])
    return [best.reshape(c.shape), first.reshape(c.shape)]


lowers(aten.max.dim)(functools.partial(_extreme, "maximum"))
lowers(aten.min.dim)(functools.partial(_extreme, "minimum"))
lowers(aten.argmax)(lambda c, *args: _extreme("maximum", c, *args)[1])
lowers(aten.argmin)(lambda c, *args: _extreme("minimum", c, *args)[1])


# ---- Softmax ----


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x.widen() - x.widen().reduce("maximum", [x.axis(axis)])


@lowers(aten._softmax)
def _softmax(c: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    powers = exp(_shifted(x, axis))
    return powers * (1 / powers.sum([x.axis(axis)]))


@lowers(aten._log_softmax)
def _log_softmax(c: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return _shifted(x, axis) - log(exp(_shifted(x, axis)).sum([x.axis(axis)]))


# ---- Scans and sorts ----


def _scan(op: str, c: Call, x: Tensor, axis: int, *, dtype: Any = None) -> Tensor:
    x, axis = x.to(c.dtype).widen(), x.axis(axis)
    if not x.rank:
        return x
    x, size = x.storing([axis]), x.shape[axis]
    sizes, pads = (
        "x".join(on if a == axis else off for a in x.order) for on, off in ((str(size), "1"), (f"{size - 1}_0", "0_0"))
    )
    return x.derive(
        "reduce-window",
        x.shape,
        [identity(x, op)],
        f"window={{size={sizes} pad={pads}}}, to_apply={binary_body(x, op)}",
    )


lowers(aten.cumsum.default)(functools.partial(_scan, "add"))
lowers(aten.cumprod.default)(functools.partial(_scan, "multiply"))


@lowers(aten.sort.default, aten.sort.stable)
def _sort(c: Call, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> list[Tensor]:
    def precedes(a: Tensor, b: Tensor, *places: Tensor) -> list[Tensor]:
        a, b = (b, a) if descending else (a, b)
        return [(a < b) | (b.is_nan() & ~a.is_nan())]

    if not x.rank:
        return [x, x.like(0)]
    x = x.storing([x.axis(dim)])
    places = positions(x, x.axis(dim)).expand(x.shape).arranged(x.order)
    comparator = body(c.hlo, precedes, [x.dtype] * 2 + [places.dtype] * 2)
    attributes = f"dimensions={{{x.order.index(x.axis(dim))}}}, to_apply={comparator}"
    return emit_several(c.hlo, [x.dtype, places.dtype], x.shape, x.order, "sort", [x.name, places.name], attributes)


@lowers(aten.topk.default)
def _top_k(c: Call, x: Tensor, k: int, axis: int = -1, largest: bool = True, is_sorted: bool = True) -> list[Tensor]:
    only_if(x.rank > 0 and k > 0 and is_sorted, "its order is PyTorch's own")
    axis = x.axis(axis)
    if x.dtype.is_floating_point:
        x = where(x.is_nan(), math.nan, x)  # HLO takes a negative NaN as the least, and PyTorch as the greatest
    x = x.arranged([*(a for a in x.order if a != axis), axis])
    attributes = f"k={k}, largest={str(largest).lower()}"
    return emit_several(
        c.hlo, [x.dtype, torch.int32], resized(x.shape, {axis: k}), x.order, "topk", [x.name], attributes
    )
