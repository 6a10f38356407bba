"""Writes a module of HLO text, an instruction at a time."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from atrous._compile import Leaf
from atrous._native import UnsupportedError

Dims = tuple[int, ...]

TYPES = {
    torch.bool: "pred",
    torch.int8: "s8",
    torch.int16: "s16",
    torch.int32: "s32",
    torch.int64: "s64",
    torch.uint8: "u8",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
MAX_RANK = 16


def braces(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def shape_text(dtype: torch.dtype, dims: Sequence[int]) -> str:
    if dtype not in TYPES or len(dims) > MAX_RANK:
        raise UnsupportedError(f"atrous has no tensors of {dtype} with {len(dims)} axes")
    return f"{TYPES[dtype]}[{','.join(map(str, dims))}]"


def literal(value: float, dtype: torch.dtype) -> str:
    """A number as the type holds it: an integer wraps, and a float overflows."""
    if dtype == torch.bool:
        return "true" if value else "false"
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        return repr(math.copysign(math.inf, value) if abs(value) > limits.max * (1 + limits.eps / 4) else float(value))
    least = torch.iinfo(dtype).min
    return str((int(value) - least) % (1 << 8 * dtype.itemsize) + least)


class Computation:
    """A value is the name of its instruction."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by instruction's text, so that none is written twice
        self.metadata = ""  # the layer and line that new instructions get
        self._metadata_of: dict[str, str] = {}
        self.leaves: list[Leaf] = []
        self.bodies: dict[str, str] = {}  # names of the computations that it applies, by their text
        self.checks: list[str] = []  # scalars that must be true, or else eager PyTorch would raise an error
        self.widened: dict[str, tuple[str, torch.dtype]] = {}  # for a value converted to int64, the narrow one

    def add(self, shape: str, op: str, operands: Iterable[str], attributes: str = "") -> str:
        text = f"{shape} {op}({', '.join(operands)}){attributes and ', '}{attributes}"
        name = self.names.setdefault(text, f"v{len(self.names)}")
        self._metadata_of.setdefault(name, self.metadata)
        return name

    def scalar(self, value: float, dtype: torch.dtype) -> str:
        return self.add(shape_text(dtype, ()), "constant", [literal(value, dtype)])

    def parameter(self, dtype: torch.dtype, dims: Dims, elements: NDArray[Any] | None = None) -> str:
        """With `elements`, it is bound to them when the module is compiled, and so is a constant."""
        name = self.add(shape_text(dtype, dims), "parameter", [str(len(self.leaves))])
        data = None if elements is None else np.ascontiguousarray(elements).tobytes()
        self.leaves.append((TYPES[dtype], array("q", dims).tobytes(), data))
        return name

    def body(self, computation: "Computation", results: Sequence[tuple[str, str]]) -> str:
        return self.bodies.setdefault(computation.block(results, len(results) > 1), f"body{len(self.bodies)}")

    def block(self, results: Sequence[tuple[str, str]], as_tuple: bool) -> str:
        """`results` are names with their shapes."""
        names, shapes = ", ".join(name for name, _ in results), ", ".join(shape for _, shape in results)
        root = f"({shapes}) tuple({names})" if as_tuple else f"{shapes} copy({names})"
        lines = (f"  {name} = {text}{self._metadata_of[name]}\n" for text, name in self.names.items())
        return "".join(["{\n", *lines, f"  ROOT r = {root}\n}}\n"])

    def module(self, results: Sequence[tuple[str, str]]) -> str:
        bodies = [f"{name} {block}" for block, name in self.bodies.items()]
        return "\n".join([*bodies, f"ENTRY main {self.block(results, True)}"])
