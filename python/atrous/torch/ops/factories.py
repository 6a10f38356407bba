"""Ops that make a tensor from nothing but numbers."""

from typing import Any

import torch

from ..tensor import Operand, Tensor, iota
from .table import Call, aten, lowers, prims


def _filled(c: Call, value: Operand) -> Tensor:
    return c.tensor(value, c.dtype).expand(c.shape)


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)
@lowers(
    aten.empty,
    aten.empty_like,
    aten.new_empty,
    aten.empty_strided,
    aten.new_empty_strided,
    aten.empty_permuted,
    prims.empty_strided,
)
def _zeros(c: Call, *shape: Any, **options: Any) -> Tensor:
    return _filled(c, 0)


lowers(aten.ones, aten.ones_like, aten.new_ones)(lambda c, *shape, dtype=None: _filled(c, 1))
lowers(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor, prims.fill)(
    lambda c, *args, dtype=None: _filled(c, args[-1])
)


@lowers(aten.arange.start, aten.arange.start_step)
def _arange(c: Call, start: float, end: float = 0, step: float = 1, *, dtype: Any = None) -> Tensor:
    wide = torch.float64 if c.dtype.is_floating_point else torch.int64
    assert c.dtype.is_floating_point or (start == int(start) and step == int(step))
    return iota(c.hlo, c.shape[0], wide) * step + start


lowers(aten.arange.default)(lambda c, end, dtype=None: _arange(c, 0))
lowers(prims.iota)(lambda c, length, start, step, dtype, requires_grad: _arange(c, start, step=step))
