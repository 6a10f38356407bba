"""Views, and ops that only move elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..hlo import braces
from ..specs import Spec
from ..tensor import Tensor, apply, concatenate, iota, positions, resized, where
from .indexing import Indices, put, take
from .table import Call, aten, lowers, only_if, prims

lowers(aten.clone, aten.alias, aten.detach, aten.lift_fresh, aten.lift_fresh_copy, prims.view_of, prims.clone)(
    lambda c, x: x
)
lowers(aten.copy)(lambda c, old, new, non_blocking=False: c.tensor(new, c.dtype).expand(c.shape))
lowers(aten.expand)(lambda c, x, shape, implicit=False: x.expand(c.shape))
lowers(aten.permute, prims.transpose)(lambda c, x, axes: x.permute(axes))
lowers(aten.t)(lambda c, x: x.move(0, -1))


@lowers(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)
@lowers(prims.reshape, prims.squeeze, prims.split_dim, prims.collapse_view, prims.collapse)
def _reshape(c: Call, x: Tensor, *shape: Any) -> Tensor:
    return x.reshape(c.shape)


@lowers(aten.view.dtype)
def _reinterpret(c: Call, x: Tensor, dtype: torch.dtype) -> Tensor:
    only_if(
        dtype.itemsize == x.dtype.itemsize and torch.bool not in (dtype, x.dtype),
        "it changes the width of the elements",
    )
    return apply("bitcast-convert", x, dtype=dtype)


@lowers(prims.broadcast_in_dim)
def _broadcast(c: Call, x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    return x.reshape(resized([1] * len(shape), dict(zip(axes, x.shape, strict=True)))).expand(shape)


@lowers(aten.transpose.int)
def _transpose(c: Call, x: Tensor, a: int, b: int) -> Tensor:
    return x.permute(resized(range(x.rank), {x.axis(a): b, x.axis(b): a}))


def _restrided(c: Call, x: Tensor, before: Spec, after: Spec, offset: int | None) -> Tensor:
    """Only where both hold the same elements once each, as when pooling marks its result channels-last."""
    starts_alike = offset is None or (offset == 0 and c.first_is_fresh)
    is_whole = before.is_dense and after.is_dense and math.prod(before.shape) == math.prod(after.shape)
    only_if(starts_alike and is_whole, "it depends on the layout")
    old, new = ([*spec.order, *(axis for axis, size in enumerate(spec.shape) if size == 1)] for spec in (before, after))
    return (
        x.permute(old)
        .reshape([after.shape[axis] for axis in new])
        .permute([new.index(axis) for axis in range(len(new))])
    )


@lowers(aten.as_strided)
def _as_strided(c: Call, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Tensor:
    return _restrided(c, x, c.first, Spec(x.dtype, tuple(shape), tuple(strides)), offset)


@lowers(aten.as_strided_scatter)
def _as_strided_scatter(
    c: Call, x: Tensor, part: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    return _restrided(c, part, Spec(x.dtype, tuple(shape), tuple(strides)), c.first, offset or 0)


# ---- Slices ----


def _range(x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> range:
    return range(x.shape[axis])[start:end:step]


@lowers(aten.slice.Tensor)
def _slice(
    c: Call, x: Tensor, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    picked = _range(x, axis, start, end, step)
    return x.slice(x.axis(axis), picked.start, len(picked), step)


@lowers(aten.select.int)
def _select(c: Call, x: Tensor, axis: int, index: int) -> Tensor:
    return x.slice(x.axis(axis), index % x.shape[axis], 1).reshape(c.shape)


@lowers(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes)
def _split(c: Call, x: Tensor, sizes: Any, axis: int = 0) -> list[Tensor]:
    counts = [spec.shape[axis] for spec in c.results]
    return [
        x.slice(x.axis(axis), start, count)
        for start, count in zip(itertools.accumulate([0, *counts]), counts, strict=False)
    ]


@lowers(aten.unbind.int)
def _unbind(c: Call, x: Tensor, axis: int = 0) -> list[Tensor]:
    return [x.slice(x.axis(axis), i, 1).reshape(c.shape) for i in range(x.shape[axis])]


def _spread(part: Tensor, size: int, axis: int, picked: range) -> Tensor:
    """Puts the part back where it was sliced from, among zeros."""
    if not picked:
        return part.like(0).expand(resized(part.shape, {axis: size}))
    return part.pad({axis: (picked[0], size - 1 - picked[-1], picked.step - 1)})


@lowers(aten.slice_backward)
def _slice_backward(c: Call, dy: Tensor, shape: Sequence[int], axis: int, start: int, end: int, step: int) -> Tensor:
    return _spread(dy, shape[axis], dy.axis(axis), range(shape[axis])[start:end:step])


@lowers(aten.select_backward)
def _select_backward(c: Call, dy: Tensor, shape: Sequence[int], axis: int, index: int) -> Tensor:
    return _select_scatter(c, dy.like(0).expand(shape), dy, axis, index)


@lowers(aten.slice_scatter)
def _slice_scatter(
    c: Call, x: Tensor, part: Tensor, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    axis, picked = x.axis(axis), _range(x, axis, start, end, step)
    if len(picked) == x.shape[axis]:
        return part
    inside = _spread(c.tensor(True, torch.bool).expand([len(picked)]), x.shape[axis], 0, picked)
    return where(inside.along(axis, x.rank), _spread(part.to(x.dtype), x.shape[axis], axis, picked), x)


@lowers(aten.select_scatter)
def _select_scatter(c: Call, x: Tensor, part: Tensor, axis: int, index: int) -> Tensor:
    axis = x.axis(axis)
    return where(
        positions(x, axis).compare("EQ", index % x.shape[axis]),
        part.to(x.dtype).reshape(resized(x.shape, {axis: 1})),
        x,
    )


# ---- Diagonals and windows ----


def _diagonal_places(x: Tensor, offset: int, a: int, b: int) -> Indices:
    first, second = max(-offset, 0), max(offset, 0)
    steps = iota(x.hlo, min(x.shape[a] - first, x.shape[b] - second))
    return {x.axis(a): steps + first, x.axis(b): steps + second}


@lowers(aten.diagonal.default, aten.diagonal_copy)
def _diagonal(c: Call, x: Tensor, offset: int = 0, a: int = 0, b: int = 1) -> Tensor:
    return take(x, _diagonal_places(x, offset, a, b), x.rank - 2)


@lowers(aten.diagonal_scatter)
def _diagonal_scatter(c: Call, x: Tensor, part: Tensor, offset: int = 0, a: int = 0, b: int = 1) -> Tensor:
    return x if 0 in part.shape else put(x, _diagonal_places(x, offset, a, b), x.rank - 2, part, "replace")


@lowers(aten.diagonal_backward)
def _diagonal_backward(c: Call, dy: Tensor, shape: Sequence[int], *where_it_lies: int) -> Tensor:
    return _diagonal_scatter(c, dy.like(0).expand(shape), dy, *where_it_lies)


@lowers(aten.unfold, aten.unfold_copy)
def _unfold(c: Call, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return x.reshape(c.shape)
    axis = x.axis(axis)
    places = (iota(c.hlo, c.shape[axis], torch.int64) * step).along(0, 2) + iota(c.hlo, size, torch.int64)
    return take(x, {axis: places}, axis).move(axis + 1, -1)


# ---- Joining, and the like ----


@lowers(aten.cat, prims.cat)
def _cat(c: Call, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([part.to(c.dtype) for part in parts if 0 not in part.shape], axis % len(c.shape))


@lowers(aten.stack)
def _stack(c: Call, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return _cat(c, [part.reshape(resized(c.shape, {axis % len(c.shape): 1})) for part in parts], axis)


@lowers(aten.flip, prims.rev)
def flip(c: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    places = x.places(axis for axis in map(x.axis, axes) if axis in x.order)
    return x.derive("reverse", x.shape, attributes=f"dimensions={braces(places)}") if places else x


@lowers(aten.roll)
def _roll(c: Call, x: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    if not axes:
        return _roll(c, x.reshape([math.prod(x.shape)]), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, map(x.axis, axes), strict=True):
        size = x.shape[axis]
        if cut := -shift % size:
            x = concatenate([x.slice(axis, cut, size - cut), x.slice(axis, 0, cut)], axis)
    return x


@lowers(aten.repeat)
def _repeat(c: Call, x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    x = x.reshape([n for size in sizes for n in (1, size)])
    return x.expand([n for pair in zip(counts, sizes, strict=True) for n in pair]).reshape(c.shape)
