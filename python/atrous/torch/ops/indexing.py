"""Ops that read or write at indices that are data."""

from collections.abc import Sequence
from typing import Any

import torch

from ..hlo import Dims, braces
from ..tensor import Tensor, binary_body, common_shape, concatenate, emit, positions, resized, where
from .table import Call, aten, lowers, only_if

Indices = dict[int, Tensor]  # for each axis that is indexed; they broadcast together


def _wrapped(index: Tensor, size: int, negative: bool, checked: bool = True) -> Tensor:
    """With `negative`, an index may count from the end. With `checked`, one out of range is eager's error."""
    if checked:
        ((index >= (-size if negative else 0)) & (index < size)).require()
    return where(index < 0, index + size, index) if negative else index


def _vectors(indices: Indices) -> Tensor:
    """The indices side by side, along one more axis."""
    shape = (*common_shape(list(indices.values())), 1)
    columns = [index.to(torch.int64).reshape([*index.shape, 1]).expand(shape) for index in indices.values()]
    return (concatenate(columns, len(shape) - 1) if len(columns) > 1 else columns[0]).arranged(range(len(shape)))


def _picked(x: Tensor, indices: Indices, block: Dims, at: int) -> tuple[Dims, Dims, list[int]]:
    """The shape that indexing gives, which has the indices' shape `block` at place `at` among the axes that are not
    indexed. Then the order of its value's axes, and which of those come from x: HLO's offset or window dims."""
    rest = [axis for axis in range(x.rank) if axis not in indices]
    shape = (*(x.shape[axis] for axis in rest[:at]), *block, *(x.shape[axis] for axis in rest[at:]))
    order = [i + len(block) * (i >= at) for i in (rest.index(axis) for axis in x.order if axis in rest)]
    first = min(x.places(indices))
    order[first:first] = range(at, at + len(block))
    return shape, tuple(order), [i for i in range(len(order)) if not first <= i < first + len(block)]


def take(x: Tensor, indices: Indices, at: int) -> Tensor:
    """NumPy's advanced indexing, with indices that are in range."""
    x, vectors = x.storing(indices), _vectors(indices)
    shape, order, windows = _picked(x, indices, vectors.shape[:-1], at)
    sizes = [1 if axis in indices else x.shape[axis] for axis in x.order]
    attributes = (
        f"offset_dims={braces(windows)}, collapsed_slice_dims={braces(sorted(x.places(indices)))}, "
        f"start_index_map={braces(x.places(indices))}, index_vector_dim={vectors.rank - 1}, slice_sizes={braces(sizes)}"
    )
    return emit(x.hlo, x.dtype, shape, order, "gather", [x.name, vectors.name], attributes)


def put(x: Tensor, indices: Indices, at: int, values: Tensor, op: str) -> Tensor:
    """Combines the values into the places that `take` would read. One that is out of range is dropped."""
    x, vectors = x.storing(range(x.rank)), _vectors(indices)
    shape, order, windows = _picked(x, indices, vectors.shape[:-1], at)
    values = values.to(x.dtype).reshape(values.shape[max(values.rank - len(shape), 0) :]).expand(shape).arranged(order)
    attributes = (
        f"update_window_dims={braces(windows)}, inserted_window_dims={braces(sorted(x.places(indices)))}, "
        f"scatter_dims_to_operand_dims={braces(x.places(indices))}, index_vector_dim={vectors.rank - 1}, "
        f"to_apply={binary_body(x, op)}"
    )
    return x.derive("scatter", x.shape, [vectors.name, values.name], attributes)


def _batching(x: Tensor, index: Tensor, axis: int) -> tuple[Tensor, Tensor, str, str]:
    """For an index of x's rank: x and the index in one order, and as HLO text the place of `axis` in that order and
    the places of the other axes, which are batch dims."""
    x = x.storing(range(x.rank))
    place = x.order.index(axis)
    return x, index.arranged(x.order), braces([place]), braces(i for i in range(x.rank) if i != place)


def take_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    x, index, place, others = _batching(x, index, axis)
    attributes = (
        f"offset_dims={{}}, collapsed_slice_dims={place}, start_index_map={place}, operand_batching_dims={others}, "
        f"start_indices_batching_dims={others}, index_vector_dim={x.rank}, slice_sizes={braces([1] * x.rank)}"
    )
    return x.derive("gather", index.shape, [index.name], attributes)


def put_along(x: Tensor, index: Tensor, axis: int, values: Tensor, op: str) -> Tensor:
    if index.shape[axis] == 1 and op in ("replace", "add"):  # as in the gradient of a max: a select fuses
        places = positions(x, axis)
        return where(places.compare("EQ", index.to(places.dtype)), x + values if op == "add" else values, x)
    x = x.arranged([*x.order, *(a for a in values.order if a not in x.order)])
    x, index, place, others = _batching(x, index, axis)
    attributes = (
        f"update_window_dims={{}}, inserted_window_dims={place}, scatter_dims_to_operand_dims={place}, "
        f"input_batching_dims={others}, scatter_indices_batching_dims={others}, index_vector_dim={x.rank}, "
        f"to_apply={binary_body(x, op)}"
    )
    return x.derive("scatter", x.shape, [index.name, values.arranged(x.order).name], attributes)


# ---- x[i, j] ----


def _advanced(x: Tensor, given: Sequence[Tensor | None], checked: bool) -> tuple[Indices, int]:
    indices = {axis: index for axis, index in enumerate(given) if index is not None}
    only_if(
        all(index.dtype in (torch.int32, torch.int64) for index in indices.values()),
        "it has a mask, whose count depends on data",
    )
    only_if(0 not in x.shape, "it indexes an empty tensor")
    is_adjacent = max(indices) - min(indices) < len(indices)
    return {axis: _wrapped(i, x.shape[axis], True, checked) for axis, i in indices.items()}, min(indices) * is_adjacent


lowers(aten.index.Tensor)(lambda c, x, given: take(x, *_advanced(x, given, True)))
lowers(aten._unsafe_index.Tensor)(lambda c, x, given: take(x, *_advanced(x, given, False)))


@lowers(aten.index_put.default, aten._unsafe_index_put)
def _index_put(c: Call, x: Tensor, given: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    *skipped, mask = given
    if mask is not None and mask.dtype == torch.bool and not values.rank and all(index is None for index in skipped):
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)])
        return where(mask, x + values.to(x.dtype) if accumulate else values.to(x.dtype), x)
    return put(x, *_advanced(x, given, True), values, "add" if accumulate else "replace")


# ---- Along one axis ----


def _at_least_a_vector(x: Tensor) -> Tensor:
    return x if x.rank else x.reshape([1])


def _rows(x: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Indices, int]:
    x = _at_least_a_vector(x)
    axis = x.axis(axis)
    only_if(x.shape[axis] > 0, "it indexes an empty axis")
    return x, {axis: _wrapped(_at_least_a_vector(index), x.shape[axis], False)}, axis


lowers(aten.index_select.default)(lambda c, x, axis, index: take(*_rows(x, axis, index)).reshape(c.shape))
lowers(aten.embedding)(lambda c, table, index, *for_the_gradient: take(*_rows(table, 0, index)).reshape(c.shape))
lowers(aten.index_copy.default)(
    lambda c, x, axis, index, values: put(*_rows(x, axis, index), values, "replace").reshape(c.shape)
)


@lowers(aten.index_add.default)
def _index_add(c: Call, x: Tensor, axis: int, index: Tensor, values: Tensor, *, alpha: float = 1) -> Tensor:
    return put(*_rows(x.widen(), axis, index), values.widen() * alpha, "add").reshape(c.shape)


@lowers(aten.embedding_dense_backward)
def _embedding_backward(c: Call, dy: Tensor, index: Tensor, count: int, padding: int, by_frequency: bool) -> Tensor:
    only_if(not by_frequency, "it scales by frequency")
    return put(dy.widen().like(0).expand(c.shape), {0: where(index.compare("EQ", padding), count, index)}, 0, dy, "add")


def _corner(x: Tensor, shape: Sequence[int], but: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        x = x if axis == but else x.slice(axis, 0, size)
    return x


@lowers(aten.gather.default)
def _gather(c: Call, x: Tensor, axis: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    x, index = _at_least_a_vector(x), _at_least_a_vector(index)
    axis = x.axis(axis)
    return take_along(_corner(x, index.shape, axis), _wrapped(index, x.shape[axis], False), axis).reshape(c.shape)


@lowers(aten.scatter)
def _scatter(c: Call, x: Tensor, axis: int, index: Tensor, values: Any, *, reduce: str = "replace") -> Tensor:
    if 0 in index.shape:
        return x
    x, index = _at_least_a_vector(x.widen()), _at_least_a_vector(index)
    axis = x.axis(axis)
    values = c.tensor(values, x.dtype)
    values = _corner(values, index.shape) if values.rank else values.expand(index.shape)
    index = _wrapped(index, x.shape[axis], False)
    if resized(index.shape, {axis: 0}) == resized(x.shape, {axis: 0}):
        return put_along(x, index, axis, values, reduce).reshape(c.shape)
    indices = {a: index if a == axis else positions(index, a) for a in range(x.rank)}
    return put(x, indices, 0, values, reduce).reshape(c.shape)


lowers(aten.scatter_add)(lambda c, *args: _scatter(c, *args, reduce="add"))


@lowers(aten.scatter_reduce)
def _scatter_reduce(
    c: Call, x: Tensor, axis: int, index: Tensor, values: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    only_if(x.dtype.is_floating_point or reduce in ("sum", "prod"), "it reduces integers")
    op, start = {"prod": ("multiply", 1), "amax": ("maximum", -torch.inf), "amin": ("minimum", torch.inf)}.get(
        reduce, ("add", 0)
    )
    total = _scatter(c, x if include_self else _scatter(c, x, axis, index, start), axis, index, values, reduce=op)
    if reduce != "mean":
        return total
    counts = _scatter(c, total.like(include_self).expand(x.shape), axis, index, 1, reduce="add")
    return total / where(counts > 0, counts, 1)
