"""`grid_sample` and its gradient.

Along each axis a point has a few taps, and a *corner* is one tap of every axis. Images are flattened to
[batch, channels, pixels], so that a corner is one gather of whole pixels, and in the gradient one scatter."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from ..hlo import braces
from ..tensor import Tensor, apply, binary_body, concatenate, where
from .resampling import cubic
from .table import Call, aten, lowers, only_if

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
MANY_CHANNELS = 8  # fill a vector, and so are worth putting last


class Tap(NamedTuple):
    place: Tensor  # a whole number, which may lie outside the image
    weight: Tensor
    slope: Tensor  # of the weight, with the grid


class Corner(NamedTuple):
    pixel: Tensor  # past the last, if it is not inside
    inside: Tensor
    taps: Sequence[Tap]


def _product(factors: Iterable[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__mul__, factors)


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__add__, terms)


def _folded(place: Tensor, size: int, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The place in the image that stands for one in its padding, and the slope of that. A NaN goes to 0."""
    slope = place.like(1)
    if padding == ZEROS:
        return place, slope
    if padding == REFLECTION and size > 1:
        low, period = (0, 2 * (size - 1)) if align_corners else (-0.5, 2 * size)
        rest = abs(place - low) - apply("floor", abs(place - low) / period) * period
        slope = where((place < low).compare("NE", rest > period - rest), -slope, slope)
        place = apply("minimum", rest, period - rest) + low
    return apply("minimum", where(place > 0, place, 0), size - 1), where((place > 0) & (place < size - 1), slope, 0)


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[Tap]:
    scale = (size - align_corners) / 2
    place = (coordinate + 1) * scale - (0 if align_corners else 0.5)
    if mode == CUBIC:
        first = apply("floor", place)
        kernel = {offset: cubic(offset, place - first) for offset in range(-1, 3)}
        return [
            Tap(_folded(first + offset, size, padding, align_corners)[0], weight, slope * scale)
            for offset, (weight, slope) in kernel.items()
        ]
    place, slope = _folded(place, size, padding, align_corners)
    if mode == NEAREST:
        return [Tap(apply("round-nearest-even", place), place.like(1), place.like(0))]
    first = apply("floor", place)
    return [Tap(first, 1 - (place - first), slope * -scale), Tap(first + 1, place - first, slope * scale)]


def _corners(grid: Tensor, sizes: Sequence[int], *method: int) -> Iterator[Corner]:
    """The grid has a point's coordinates from the last axis to the first."""
    only_if(0 < math.prod(sizes) < 2**31 and 0 not in grid.shape, "an image is empty or huge")
    mode, padding, align_corners = method
    points = grid.widen().reshape([grid.shape[0], 1, math.prod(grid.shape[1:-1]), len(sizes)])
    coordinates = [points.slice(3, i, 1).reshape(points.shape[:3]) for i in reversed(range(len(sizes)))]
    axes = [_taps(*axis, mode, padding, bool(align_corners)) for axis in zip(coordinates, sizes, strict=True)]
    for taps in itertools.product(*axes):
        ranges = [(tap.place >= 0) & (tap.place < size) for tap, size in zip(taps, sizes, strict=True)]
        inside = functools.reduce(Tensor.__and__, ranges)
        pixel = _total(tap.place.to(torch.int32) * math.prod(sizes[i + 1 :]) for i, tap in enumerate(taps))
        if len(sizes) == 3:  # PyTorch skips such a corner of a volume, even if its weight is NaN
            taps = tuple(Tap(tap.place, where(inside, tap.weight, 0), tap.slope) for tap in taps)
        yield Corner(where(inside, pixel, math.prod(sizes)), inside, taps)


def _flat(x: Tensor) -> Tensor:
    x = x.widen().reshape([*x.shape[:2], math.prod(x.shape[2:])])
    return x.arranged((0, 2, 1) if x.shape[1] >= MANY_CHANNELS else (0, 1, 2))


def _gather(x: Tensor, corner: Corner) -> Tensor:
    channels, pixels = x.places([1, 2])
    sizes = [1, 1, 1]
    sizes[channels] = x.shape[1]
    attributes = (
        f"offset_dims={{{channels}}}, collapsed_slice_dims={{{pixels}}}, start_index_map={{{pixels}}}, "
        "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, "
        f"slice_sizes={braces(sizes)}"
    )
    shape = (*x.shape[:2], corner.pixel.shape[2])
    return where(corner.inside, x.derive("gather", shape, [corner.pixel.arranged((0, 2)).name], attributes), 0)


def _scatter(x: Tensor, corner: Corner, values: Tensor) -> Tensor:
    channels, pixels = x.places([1, 2])
    attributes = (
        f"update_window_dims={{{channels}}}, inserted_window_dims={{{pixels}}}, "
        f"scatter_dims_to_operand_dims={{{pixels}}}, input_batching_dims={{0}}, scatter_indices_batching_dims={{0}}, "
        f"index_vector_dim=2, to_apply={binary_body(x, 'add')}"
    )
    return x.derive("scatter", x.shape, [corner.pixel.arranged((0, 2)).name, values.arranged(x.order).name], attributes)


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def _sample(c: Call, x: Tensor, grid: Tensor, *method: int) -> Tensor:
    corners, image = _corners(grid, x.shape[2:], *method), _flat(x)
    return _total(_gather(image, at) * _product(tap.weight for tap in at.taps) for at in corners).reshape(c.shape)


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def _sample_backward(c: Call, dy: Tensor, x: Tensor, grid: Tensor, mode: int, *rest: int) -> list[Tensor]:
    only_if(x.rank == 5 or x.shape[1] >= MANY_CHANNELS, "PyTorch's kernel is faster on so few channels")
    corners, image, dy = list(_corners(grid, x.shape[2:], mode, *rest[:2])), _flat(x), _flat(dy)
    dx = image.like(0).expand(image.shape)
    for at in corners:
        dx = _scatter(dx.arranged(image.order), at, dy * _product(tap.weight for tap in at.taps))
    if mode == NEAREST:
        return [dx.reshape(x.shape), grid.like(0).expand(grid.shape)]
    pulls = [(_gather(image, at) * dy).sum([1]) for at in corners]
    slopes = [
        _total(
            pull * _product(tap.slope if i == axis else tap.weight for i, tap in enumerate(at.taps))
            for at, pull in zip(corners, pulls, strict=True)
        ).reshape([*grid.shape[:-1], 1])
        for axis in reversed(range(x.rank - 2))
    ]
    return [dx.reshape(x.shape), concatenate(slopes, grid.rank - 1)]
