"""Interpolation and adaptive pooling.

Along each axis these are sparse matrices that depend only on sizes. So each is a few gathers by a table, and so is its
gradient, by the table of the transposed matrix."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from .. import substitute  # noqa: F401 (it defines torch.ops.atrous)
from ..tensor import Tensor, resized, table, where
from .indexing import take
from .pooling import best_and_place, max_pool, max_pool_backward, plane_places, scatter_to_places
from .table import Call, aten, lowers, only_if

MOST_UNROLLED = 4  # taps that get a gather each; more share one gather, and are then reduced

Values = TypeVar("Values", Tensor, NDArray[Any])


class Taps(NamedTuple):
    """Result i is the sum over k of weights[i, k] * x[places[i, k]]. A short row ends in places of -1."""

    places: NDArray[Any]
    weights: NDArray[Any]

    def columns(self) -> list["Taps"]:
        return [Taps(self.places[:, [k]], self.weights[:, [k]]) for k in range(self.places.shape[1])]

    def filled(self) -> "Taps":
        """A short row shares out its last term among its gaps, and so needs no mask. A weight of zero would turn an Inf
        into NaN. The shares are powers of two, so that a sum of integers stays exact."""
        width, lasts = self.places.shape[1], (self.places >= 0).sum(1, keepdims=True) - 1
        if (lasts < 0).any():
            return self
        columns, whole = np.minimum(np.arange(width), lasts), 2 ** np.ceil(np.log2(width - lasts))
        doubled = np.arange(width) - lasts < whole - (width - lasts)
        shares = np.where(columns == lasts, (1 + doubled) / whole, 1)
        return Taps(np.take_along_axis(self.places, columns, 1), np.take_along_axis(self.weights, columns, 1) * shares)

    def transposed(self, size: int) -> "Taps":
        rows, columns = np.nonzero(self.places >= 0)
        by_place = np.argsort(self.places[rows, columns], kind="stable")
        rows, columns = rows[by_place], columns[by_place]
        new_rows = self.places[rows, columns]
        new_columns = np.arange(len(rows)) - np.searchsorted(new_rows, new_rows)
        result = Taps(np.full((size, new_columns.max() + 1), -1), np.zeros((size, new_columns.max() + 1)))
        result.places[new_rows, new_columns], result.weights[new_rows, new_columns] = rows, self.weights[rows, columns]
        return result


def _weighted_sum(x: Tensor, by_axis: dict[int, Taps]) -> Tensor:
    """Each of these axes first gets one more after it, for its taps."""
    shape = resized(x.shape, {axis: len(taps.places) for axis, taps in by_axis.items()})
    weights, masks, real = [], [], "f8" if x.dtype == torch.float64 else "f4"
    for axis, taps in sorted(by_axis.items(), reverse=True):
        x, is_real = take(x, {axis: table(x.hlo, taps.places.clip(0))}, axis), taps.places >= 0
        beside = [*is_real.shape, *[1] * (x.rank - axis - 2)]
        if (taps.weights[is_real] != 1).any():
            weights.append(table(x.hlo, taps.weights.astype(real)).reshape(beside))
        if not is_real.all():
            masks.append(table(x.hlo, is_real).reshape(beside))
    x = x * functools.reduce(Tensor.__mul__, weights) if weights else x
    x = where(functools.reduce(Tensor.__and__, masks), x, 0) if masks else x
    return x.sum([axis + i + 1 for i, axis in enumerate(sorted(by_axis))]).reshape(shape)


def _are_few(by_axis: dict[int, Taps]) -> bool:
    return math.prod(taps.places.shape[1] for taps in by_axis.values()) <= MOST_UNROLLED


def _resample_at_once(x: Tensor, by_axis: dict[int, Taps]) -> Tensor:
    choices = itertools.product(*(taps.columns() if _are_few(by_axis) else [taps] for taps in by_axis.values()))
    return functools.reduce(Tensor.__add__, [_weighted_sum(x, dict(zip(by_axis, c, strict=True))) for c in choices])


def _resample(x: Tensor, matrices: Sequence[Taps]) -> Tensor:
    """Along the last axes. A few taps of whole pixels take one pass. Otherwise the axes that shrink the most go first.
    Gathering along the last is the slowest, so among equals it gets the smaller tensor."""
    by_axis = {axis: taps.filled() for axis, taps in enumerate(matrices, x.rank - len(matrices))}
    if x.order and x.order[-1] not in by_axis and _are_few(by_axis):
        return _resample_at_once(x, by_axis)
    growths = {axis: len(taps.places) / x.shape[axis] for axis, taps in by_axis.items()}
    for axis in sorted(by_axis, key=lambda axis: (growths[axis], -axis if growths[axis] > 1 else axis)):
        x = _resample_at_once(x, {axis: by_axis[axis]})
    return x


def _gradient(dy: Tensor, matrices: Sequence[Taps], shape: Sequence[int]) -> Tensor:
    return _resample(
        dy.widen(), [taps.transposed(size) for taps, size in zip(matrices, shape[-len(matrices) :], strict=True)]
    )


def _copying(places: NDArray[Any]) -> Taps:
    return Taps(places.astype("i8")[:, None], np.ones((len(places), 1)))


# ---- Interpolation. Positions are rounded as PyTorch rounds them, in the type that it computes in. ----


def cubic(offset: int, fraction: Values) -> tuple[Values, Values]:
    """Keys's kernel and its slope, for the tap so far from the one before the point."""
    a, sign = -0.75, -1 if offset > 0 else 1
    d = (fraction - offset) * sign
    if offset in (0, 1):
        return (d * (a + 2) - (a + 3)) * d * d + 1, (d * (3 * (a + 2)) - 2 * (a + 3)) * d * sign
    return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a, ((d * (3 * a) - 10 * a) * d + 8 * a) * sign


def _interpolation(
    mode: str, align_corners: bool, real: type[np.floating[Any]], inputs: int, outputs: int, scale: float | None
) -> Taps:
    if mode.startswith("nearest"):
        real = np.float32
    step, places = real(1 / scale) if scale else real(inputs) / real(outputs), np.arange(outputs, dtype=real)
    if mode.startswith("nearest"):
        nearest = np.minimum(np.floor((places + 0.5 * (mode != "nearest")) * step), inputs - 1)
        if mode == "nearest" and outputs in (inputs, 2 * inputs):
            only_if(
                np.array_equal(nearest, np.arange(outputs) * inputs // outputs),
                "only some of its kernels obey this scale",
            )
        return _copying(nearest)
    if inputs == outputs and mode != "bicubic":
        return _copying(places)
    centres = places * (real(inputs - 1) / real(max(outputs - 1, 1))) if align_corners else (places + 0.5) * step - 0.5
    centres = centres if mode == "bicubic" else centres.clip(0)
    firsts, offsets = np.floor(centres), range(-1, 3) if mode == "bicubic" else range(2)
    fractions = (centres - firsts).astype("f8")
    weights = [cubic(k, fractions)[0] if mode == "bicubic" else 1 - abs(k - fractions) for k in offsets]
    return Taps((firsts.astype("i8")[:, None] + offsets).clip(0, inputs - 1), np.stack(weights, 1))


def _interpolations(
    x: Tensor, inputs: Sequence[int], outputs: Sequence[int], mode: str, align_corners: bool, scales: Any
) -> list[Taps]:
    real = np.float64 if x.dtype == torch.float64 else np.float32
    scales = [*(scales or ()), *[None] * len(outputs)]
    return [_interpolation(mode, align_corners, real, *axis) for axis in zip(inputs, outputs, scales, strict=False)]


@lowers(torch.ops.atrous.interpolate)
def _interpolate(c: Call, x: Tensor, sizes: Sequence[int], *method: Any) -> Tensor:
    if c.only_returned:
        x = x.arranged([axis for axis in c.result.order if axis in x.order])
    return _resample(x.widen(), _interpolations(x, x.shape[2:], sizes, *method))


@lowers(torch.ops.atrous.interpolate_backward)
def _interpolate_backward(c: Call, dy: Tensor, sizes: Sequence[int], *method: Any) -> Tensor:
    return _gradient(dy, _interpolations(dy, sizes, dy.shape[2:], *method), c.shape)


# ---- Adaptive pooling ----


def _adaptive(inputs: int, outputs: int) -> Taps:
    only_if(inputs > 0, "it is empty")
    starts = np.arange(outputs)[:, None] * inputs // outputs
    ends = -(-np.arange(1, outputs + 1)[:, None] * inputs // outputs)
    places = starts + np.arange((ends - starts).max())
    return Taps(np.where(places < ends, places, -1), np.broadcast_to(1 / (ends - starts), places.shape))


def _adaptives(rank: int, x: Sequence[int], y: Sequence[int]) -> list[Taps]:
    return list(map(_adaptive, x[-rank:], y[-rank:]))


def _even_window(rank: int, x: Sequence[int], y: Sequence[int]) -> list[int] | None:
    """Its sizes, if an adaptive pool is an ordinary one."""
    sizes, rests = zip(*map(divmod, x[-rank:], y[-rank:]), strict=True)
    return None if any(rests) else list(sizes)


def _adaptive_max_pool(rank: int, c: Call, x: Tensor, sizes: Any) -> Sequence[Tensor | None]:
    if window := _even_window(rank, x.shape, c.shape):
        return max_pool(rank, c, x, window)
    axes = range(x.rank - rank, x.rank)
    values, places = x, plane_places(x, axes).expand([1] * axes[0] + list(x.shape[-rank:]))
    for axis, taps in reversed(list(zip(axes, _adaptives(rank, x.shape, c.shape), strict=True))):
        index = {axis: table(c.hlo, np.maximum.accumulate(taps.places, 1))}  # a short window repeats its last element
        values, places = take(values, index, axis), take(places, index, axis)
    return [result.reshape(c.shape) for result in best_and_place(values, places, range(axes[0] + 1, values.rank, 2))]


def _adaptive_max_pool_backward(rank: int, c: Call, dy: Tensor, x: Tensor, places: Tensor) -> Tensor:
    if window := _even_window(rank, x.shape, dy.shape):
        return max_pool_backward(rank, c, dy, x, window, window, 0, 1, False, places)
    return scatter_to_places(rank, c, dy, x, places)


def _register_adaptive(rank: int) -> None:
    average = f"_adaptive_avg_pool{rank}d"
    lowers(getattr(aten, average).default)(lambda c, x, sizes: _resample(x.widen(), _adaptives(rank, x.shape, c.shape)))
    lowers(getattr(aten, f"{average}_backward").default)(
        lambda c, dy, x: _gradient(dy, _adaptives(rank, x.shape, dy.shape), x.shape)
    )
    lowers(getattr(aten, f"adaptive_max_pool{rank}d").default)(functools.partial(_adaptive_max_pool, rank))
    lowers(getattr(aten, f"adaptive_max_pool{rank}d_backward").default)(
        functools.partial(_adaptive_max_pool_backward, rank)
    )


for _rank in (2, 3):
    _register_adaptive(_rank)
