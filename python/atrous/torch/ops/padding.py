"""Padding. By reflection or replication it is a concatenation, and its gradient a crop with its edges added, which
are the forms that the compiler runs at the speed of a copy."""

import functools
from collections.abc import Sequence

from ..tensor import Tensor, concatenate, resized
from .movement import flip
from .table import Call, aten, each, lowers


def _ends(x: Tensor, pads: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each padded axis, from the last, with how much goes before and after it."""
    return [(x.rank - 1 - i, pads[2 * i], pads[2 * i + 1]) for i in range(len(pads) // 2)]


@lowers(aten.constant_pad_nd)
def _constant_pad(c: Call, x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    return x.pad({axis: (low, high, 0) for axis, low, high in _ends(x, pads)}, value)


def _source(reflects: bool, size: int, is_high: bool, width: int) -> tuple[int, int]:
    """The start and the length of what an edge copies."""
    count = width if reflects else 1
    return size - count - reflects if is_high else int(reflects), count


def _pad(reflects: bool, rank: int, c: Call, x: Tensor, pads: Sequence[int]) -> Tensor:
    for axis, *widths in _ends(x, each(pads, 2 * rank)):
        parts = [x]
        for is_high, width in zip((False, True), widths, strict=True):
            if width > 0:
                edge = x.slice(axis, *_source(reflects, x.shape[axis], is_high, width))
                edge = flip(c, edge, [axis]) if reflects else edge.expand(resized(x.shape, {axis: width}))
                parts.insert(len(parts) if is_high else 0, edge)
        x = concatenate(parts, axis).slice(axis, max(-widths[0], 0), c.shape[axis])
    return x


def _pad_backward(reflects: bool, rank: int, c: Call, dy: Tensor, x: Tensor, pads: Sequence[int]) -> Tensor:
    dy = dy.widen()
    for axis, low, high in _ends(dy, each(pads, 2 * rank)):
        whole, size = dy.pad({axis: (max(-low, 0), max(-high, 0), 0)}), x.shape[axis]
        dy = whole.slice(axis, max(low, 0), size)
        for is_high, width in (False, low), (True, high):
            if width > 0:
                edge = whole.slice(axis, whole.shape[axis] - width if is_high else 0, width)
                edge = flip(c, edge, [axis]) if reflects else edge.sum([axis])
                start, count = _source(reflects, size, is_high, width)
                dy += edge.pad({axis: (start, size - start - count, 0)})
    return dy


for _name, _reflects in ("reflection", True), ("replication", False):
    for _rank in 1, 2, 3:
        lowers(getattr(aten, f"{_name}_pad{_rank}d").default)(functools.partial(_pad, _reflects, _rank))
        lowers(getattr(aten, f"{_name}_pad{_rank}d_backward").default)(
            functools.partial(_pad_backward, _reflects, _rank)
        )
