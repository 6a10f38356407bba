"""Tensors as the lowerings see them: with PyTorch's axes, over an HLO value that may hold them in another order.

So a permute or an expand costs nothing, and a convolution's result stays channels-last through all that follows it.
An axis that the value lacks is one along which the tensor does not vary. That includes every axis of size 1."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import NDArray

from .hlo import Computation, Dims, braces, shape_text


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    hlo: Computation
    name: str
    dtype: torch.dtype
    shape: Dims
    order: Dims  # the axes that the value has, outermost first

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> Dims:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def typed(self) -> tuple[str, str]:
        return self.name, shape_text(self.dtype, self.dims)

    def axis(self, number: int) -> int:
        return number % max(self.rank, 1)

    def places(self, axes: Iterable[int]) -> list[int]:
        return [self.order.index(axis) for axis in axes]

    # ---- Layouts ----

    def arranged(self, order: Sequence[int]) -> "Tensor":
        """The same tensor, over a value with just these axes. They include all that it varies along."""
        order = tuple(order)
        x, kept = self, tuple(axis for axis in order if axis in self.order)
        if kept != x.order:
            x = x._moved(kept, "transpose", f"dimensions={braces(x.places(kept))}")
        if kept == order:
            return x
        if all(self.shape[axis] == 1 for axis in order if axis not in kept):
            return x._moved(order, "reshape")
        return x._moved(order, "broadcast", f"dimensions={braces(map(order.index, kept))}")

    def _moved(self, order: Dims, op: str, attributes: str = "") -> "Tensor":
        shape = shape_text(self.dtype, [self.shape[axis] for axis in order])
        return replace(self, name=self.hlo.add(shape, op, [self.name], attributes), order=order)

    def storing(self, axes: Iterable[int]) -> "Tensor":
        return self.arranged(merged(self.order, axes))

    def derive(self, op: str, shape: Sequence[int], others: Sequence[str] = (), attributes: str = "") -> "Tensor":
        """An op on this value and others, whose result has the same axes in the same order."""
        return emit(self.hlo, self.dtype, shape, self.order, op, [self.name, *others], attributes)

    # ---- Views ----

    def permute(self, axes: Sequence[int]) -> "Tensor":
        axes = [self.axis(axis) for axis in axes]
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), order=tuple(map(axes.index, self.order)))

    def move(self, axis: int, to: int) -> "Tensor":
        axes = list(range(self.rank))
        if axes:
            axes.insert(self.axis(to), axes.pop(axis))
        return self.permute(axes)

    def expand(self, shape: Sequence[int]) -> "Tensor":
        added = len(shape) - self.rank
        assert all(old in (1, new) for old, new in zip(self.shape, shape[added:], strict=True))
        return replace(self, shape=tuple(shape), order=tuple(axis + added for axis in self.order))

    def along(self, axis: int, rank: int) -> "Tensor":
        """A vector, as that axis of a tensor whose other sizes are 1."""
        return self.reshape([self.shape[0] if i == axis % rank else 1 for i in range(rank)])

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """Axes that merge are first brought together, where the innermost of them is. The rest keep their order."""
        assert math.prod(shape) == math.prod(self.shape)
        if 0 in shape:
            return full(self.hlo, self.dtype, shape, 0)
        place = {axis: i for i, axis in enumerate(self.order)}
        runs = [run for run in _runs(self.shape, shape) if any(axis in place for axis in run[0])]
        runs.sort(key=lambda run: max(place.get(axis, -1) for axis in run[0]))
        x = self.arranged([axis for old, _ in runs for axis in old])
        result = replace(x, shape=tuple(shape), order=tuple(axis for _, new in runs for axis in new))
        return result if result.dims == x.dims else result._moved(result.order, "reshape")

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        shape = resized(self.shape, {axis: count})
        if not count:
            return full(self.hlo, self.dtype, shape, 0)
        if axis not in self.order or shape == self.shape:
            return replace(self, shape=shape)
        picked = f"[{start}:{start + (count - 1) * step + 1}:{step}]"
        ranges = [picked if a == axis else f"[0:{self.shape[a]}]" for a in self.order]
        return self.derive("slice", shape, attributes=f"slice={{{', '.join(ranges)}}}")

    def pad(self, pads: dict[int, tuple[int, int, int]], value: float = 0) -> "Tensor":
        """For each axis: how much goes before, after and between its elements. An end may be negative."""
        pads = {axis: pad for axis, pad in pads.items() if any(pad)}
        if not pads:
            return self
        sizes = {
            a: low + high + self.shape[a] + max(self.shape[a] - 1, 0) * gap for a, (low, high, gap) in pads.items()
        }
        x = self.storing(pads)
        padding = "x".join("_".join(map(str, pads.get(axis, (0, 0, 0)))) for axis in x.order)
        return x.derive("pad", resized(x.shape, sizes), [x.hlo.scalar(value, x.dtype)], f"padding={padding}")

    # ---- Arithmetic. A number takes the type of the tensor beside it. ----

    def like(self, value: "Operand") -> "Tensor":
        return value if isinstance(value, Tensor) else full(self.hlo, self.dtype, (), value)

    def to(self, dtype: torch.dtype) -> "Tensor":
        if dtype == self.dtype:
            return self
        if self.name in self.hlo.widened:
            name, narrow = self.hlo.widened[self.name]
            return replace(self, name=name, dtype=narrow).to(dtype)
        if self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16):
            return self.to(torch.int32).to(dtype)  # it wraps, as in PyTorch
        result = apply("convert", self, dtype=dtype)
        if dtype == torch.int64 and not self.dtype.is_floating_point:
            self.hlo.widened[result.name] = self.name, self.dtype
        return result

    def widen(self) -> "Tensor":
        return self.to(working_type(self.dtype))

    def compare(self, direction: str, other: "Operand") -> "Tensor":
        return apply("compare", self, other, dtype=torch.bool, attributes=f"direction={direction}")

    def is_nan(self) -> "Tensor":
        return self.compare("NE", self)

    def __add__(self, other: "Operand") -> "Tensor":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return apply("divide", other, self)

    def __and__(self, other: "Operand") -> "Tensor":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Tensor":
        return apply("or", self, other)

    def __neg__(self) -> "Tensor":
        return apply("negate", self)

    def __invert__(self) -> "Tensor":
        return apply("not", self)

    def __abs__(self) -> "Tensor":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Tensor":
        return self.compare("LT", other)

    def __le__(self, other: "Operand") -> "Tensor":
        return self.compare("LE", other)

    def __gt__(self, other: "Operand") -> "Tensor":
        return self.compare("GT", other)

    def __ge__(self, other: "Operand") -> "Tensor":
        return self.compare("GE", other)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until its program runs")

    # ---- Reductions. A reduced axis stays, with a size of 1. ----

    def reduce(self, op: str, axes: Iterable[int]) -> "Tensor":
        axes = [axis for axis in axes if self.rank and self.shape[axis] != 1]
        if not axes:
            return self
        x = self.storing(axes)
        attributes = f"dimensions={braces(sorted(x.places(axes)))}, to_apply={binary_body(x, op)}"
        shape, order = resized(x.shape, dict.fromkeys(axes, 1)), [axis for axis in x.order if axis not in axes]
        return emit(x.hlo, x.dtype, shape, order, "reduce", [x.name, identity(x, op)], attributes)

    def sum(self, axes: Iterable[int]) -> "Tensor":
        return self.reduce("add", axes)

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes if self.rank)

    def require(self) -> None:
        """Every element must be true. If one is not, PyTorch runs the ops again, and raises its own error."""
        self.hlo.checks.append(
            replace(self, shape=self.dims, order=tuple(range(len(self.order))))
            .reduce("and", range(len(self.order)))
            .name
        )


Operand = Tensor | float


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def resized(shape: Sequence[int], sizes: dict[int, int]) -> Dims:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(shape))


def merged(order: Sequence[int], axes: Iterable[int]) -> Dims:
    """Adds each missing axis before the first that has a higher number."""
    result = list(order)
    for axis in axes:
        if axis not in result:
            result.insert(next((i for i, other in enumerate(result) if other > axis), len(result)), axis)
    return tuple(result)


def _runs(before: Sequence[int], after: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements on both sides of a reshape."""
    old, new = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after))
    runs = []
    while old:
        ours, theirs = [old.pop(0)], [new.pop(0)]
        while excess := math.prod(before[a] for a in ours) - math.prod(after[a] for a in theirs):
            theirs.append(new.pop(0)) if excess > 0 else ours.append(old.pop(0))
        runs.append((ours, theirs))
    return runs


def named(hlo: Computation, name: str, dtype: torch.dtype, shape: Sequence[int], order: Sequence[int]) -> Tensor:
    x, long_axes = Tensor(hlo, name, dtype, tuple(shape), tuple(order)), tuple(a for a in order if shape[a] != 1)
    return x if long_axes == x.order else x._moved(long_axes, "reshape")


def emit(
    hlo: Computation,
    dtype: torch.dtype,
    shape: Sequence[int],
    order: Sequence[int],
    op: str,
    operands: Sequence[str],
    attributes: str = "",
) -> Tensor:
    name = hlo.add(shape_text(dtype, [shape[axis] for axis in order]), op, operands, attributes)
    return named(hlo, name, dtype, shape, order)


def emit_several(
    hlo: Computation,
    dtypes: Sequence[torch.dtype],
    shape: Sequence[int],
    order: Sequence[int],
    op: str,
    operands: Sequence[str],
    attributes: str,
) -> list[Tensor]:
    shapes = ", ".join(shape_text(dtype, [shape[axis] for axis in order]) for dtype in dtypes)
    whole = hlo.add(f"({shapes})", op, operands, attributes)
    return [
        emit(hlo, dtype, shape, order, "get-tuple-element", [whole], f"index={i}") for i, dtype in enumerate(dtypes)
    ]


def full(hlo: Computation, dtype: torch.dtype, shape: Sequence[int], value: float) -> Tensor:
    return Tensor(hlo, hlo.scalar(value, dtype), dtype, tuple(shape), ())


def iota(hlo: Computation, size: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return emit(hlo, dtype, [size], [0], "iota", [], "iota_dimension=0")


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index along an axis."""
    size = x.shape[axis]
    return iota(x.hlo, size, torch.int32 if size < 2**31 else torch.int64).along(axis, x.rank)


def table(hlo: Computation, elements: NDArray[Any]) -> Tensor:
    dtype = getattr(torch, elements.dtype.name)
    return named(hlo, hlo.parameter(dtype, elements.shape, elements), dtype, elements.shape, range(elements.ndim))


def common_shape(tensors: Sequence[Tensor]) -> Dims:
    rank = max(x.rank for x in tensors)
    columns = zip(*((1,) * (rank - x.rank) + x.shape for x in tensors), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def common_order(tensors: Sequence[Tensor]) -> Dims:
    """That of the largest. Among equals, one that is not in PyTorch's own order got its layout from a convolution."""
    leader = max(tensors, key=lambda x: (math.prod(x.dims), x.order != tuple(sorted(x.order))))
    return merged(leader.order, (axis for x in tensors for axis in x.order))


def apply(op: str, *operands: Operand, dtype: torch.dtype | None = None, attributes: str = "") -> Tensor:
    """An elementwise op, with broadcasting."""
    last = next(x for x in reversed(operands) if isinstance(x, Tensor))
    tensors = [last.like(x) for x in operands]
    assert all(x.dtype == last.dtype for x in tensors[op == "select" :])
    shape = common_shape(tensors)
    tensors = [x.expand(shape) for x in tensors]
    order = common_order(tensors)
    return emit(last.hlo, dtype or last.dtype, shape, order, op, [x.arranged(order).name for x in tensors], attributes)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    assert isinstance(a, Tensor) or isinstance(b, Tensor)
    return apply("select", condition, a, b)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    order = merged(common_order(parts), [axis])
    first, *rest = (part.arranged(order) for part in parts)
    shape = resized(first.shape, {axis: sum(part.shape[axis] for part in parts)})
    return first.derive("concatenate", shape, [part.name for part in rest], f"dimensions={{{order.index(axis)}}}")


def body(hlo: Computation, function: Callable[..., Sequence[Tensor]], dtypes: Sequence[torch.dtype]) -> str:
    """Names a computation on scalars, for a reduction, a scatter or a sort."""
    inner = Computation()
    results = function(*(Tensor(inner, inner.parameter(dtype, ()), dtype, (), ()) for dtype in dtypes))
    return hlo.body(inner, [result.typed for result in results])


def binary_body(x: Tensor, op: str) -> str:
    return body(x.hlo, lambda a, b: [b if op == "replace" else apply(op, a, b)], [x.dtype] * 2)


def identity(x: Tensor, op: str) -> str:
    """The value that a reduction starts from."""
    if op not in ("maximum", "minimum") or x.dtype == torch.bool:
        return x.hlo.scalar(op in ("multiply", "and", "minimum"), x.dtype)
    if x.dtype.is_floating_point:
        return x.hlo.scalar(-math.inf if op == "maximum" else math.inf, x.dtype)
    return x.hlo.scalar(torch.iinfo(x.dtype).min if op == "maximum" else torch.iinfo(x.dtype).max, x.dtype)
