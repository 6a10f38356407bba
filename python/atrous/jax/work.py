"""A rough measure of how much ops compute, by which tiny functions are left to XLA."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .mlir import Functions, Op, Value, blocks_of, callee_of, ir, ops_of

# Below this, XLA is done in about 0.1 ms. atrous could not win back the compile that it adds to XLA's.
LEAST_WORK = 2**20
PRODUCTS_PER_ELEMENT = 8  # multiply-adds that take as long as one op on one element
FREE = {"stablehlo.constant", "stablehlo.reshape", "stablehlo.broadcast_in_dim"}
SLICES = {"stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.gather"}
UPDATES = {"stablehlo.dynamic_update_slice", "stablehlo.scatter"}


class Work(NamedTuple):
    elements: float
    convolves: bool

    @property
    def is_tiny(self) -> bool:
        return self.elements < LEAST_WORK


def elements_of(value: Value) -> int:
    return math.prod(value.type.shape) if isinstance(value.type, ir.RankedTensorType) else 0


class Meter:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._known: dict[str, Work] = {}

    def total(self, ops: Iterable[Op]) -> Work:
        """A loop counts as one turn."""
        works = [self._measure(op) for op in ops]
        return Work(sum(work.elements for work in works), any(work.convolves for work in works))

    def _measure(self, op: Op) -> Work:
        if callee := callee_of(op):
            if callee not in self._known:
                self._known[callee] = self._measure(self._functions[callee])
            return self._known[callee]
        inner = self.total(nested for block in blocks_of(op) for nested in ops_of(block))
        sizes = [elements_of(value) for value in (*op.operands, *op.results)]
        if op.name in SLICES:
            sizes = sizes[1:]
        elif op.name in UPDATES:
            sizes = sizes[len(op.results) : len(op.operands)]
        elif op.name in ("stablehlo.convolution", "stablehlo.dot_general"):
            # The root counts a matrix product's multiply-adds exactly, and the others' roughly.
            return Work(math.sqrt(math.prod(sizes)) / PRODUCTS_PER_ELEMENT, op.name == "stablehlo.convolution")
        is_free = op.name in FREE or op.name.endswith(".return")
        return Work(inner.elements + (0 if is_free else max(sizes, default=0)), inner.convolves)
