"""Compiles HLO or StableHLO text into a function on numpy arrays."""

import math
import os
from array import array
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, NamedTuple, NoReturn

# This comes before the library. LLVM needs libstdc++, and the first one loaded serves the whole process. Under conda
# that must be conda's newer one, which numpy brings in, or a later `import jax` fails.
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._compile import Code, compile_code
from ._native import Error, UnsupportedError
from ._profile import Profile

__all__ = ["Error", "Profile", "Program", "Shape", "UnsupportedError", "compile"]
__version__: str = _native.version

_KINDS = {"s": "int", "u": "uint", "f": "float"}


def __getattr__(name: str) -> ModuleType:
    """`atrous.torch` and `atrous.jax` load their frameworks, so they wait to be asked for."""
    if name not in ("torch", "jax"):
        raise AttributeError(f"module 'atrous' has no attribute {name!r}")
    return import_module(f".{name}", __name__)


class Shape(NamedTuple):
    """What an argument or result must be."""

    dims: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.dims)}"


def _shape(name: str, dims: bytes) -> Shape:
    if name == "bf16":
        dtype = import_module("ml_dtypes").bfloat16
    else:
        dtype = "bool" if name == "pred" else _KINDS[name[0]] + name[1:]
    return Shape(tuple(array("q", dims)), np.dtype(dtype))


def _argument(index: int, value: ArrayLike, shape: Shape) -> NDArray[Any]:
    given = np.asarray(value)
    if not hasattr(value, "dtype"):  # Python's numbers and lists take the parameter's type, if that keeps their values
        is_float = shape.dtype.kind in "fV"
        was_rounded = given.dtype.kind == "f" and not is_float  # NumPy makes floats of [2**63 + 1, 1]
        exact = np.asarray(value, object) if was_rounded else given
        with suppress(OverflowError, ValueError):
            converted = exact.astype(shape.dtype)
            given = converted if is_float or np.array_equal(converted, exact) else given
    if given.shape != shape.dims or not np.can_cast(given.dtype, shape.dtype, "equiv"):
        raise Error(f"argument {index} must be {shape}, but is {Shape(given.shape, given.dtype)}")
    return np.require(given, shape.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _aligned(dims: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Starts on a cache line: kernels run faster so, and JAX takes the array without a copy."""
    room = np.empty(math.prod(dims) * dtype.itemsize + 63, np.uint8)
    return np.ndarray(dims, dtype, room, -room.ctypes.data % 64)


class Program:
    """A compiled module, made by `compile`. Any number of threads may call it at once."""

    def __init__(self, code: Code, fixed: Iterable[int] = (), prepared: Container[int] = ()) -> None:
        arguments, results, workspace_bytes = _native.describe(code)
        self.arguments = tuple(_shape(*port) for i, port in enumerate(arguments) if i not in prepared)
        self.fixed = tuple(sorted(set(fixed)))
        self.results = tuple(_shape(*port) for port in results)
        self.workspace_bytes = workspace_bytes
        self._code = code
        self._dtypes = tuple(shape.dtype for shape in self.arguments + self.results)
        self._makers = [(_aligned if math.prod(shape.dims) > 4096 else np.empty, shape) for shape in self.results]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Program holds machine code, and cannot be copied or pickled: compile its text again")

    def __call__(self, *arguments: ArrayLike, out: Sequence[NDArray[Any]] | None = None) -> tuple[NDArray[Any], ...]:
        """Returns one array for each result: those of `out`, or new ones. Tuples are flattened, in order."""
        if len(arguments) != len(self.arguments):
            raise Error(f"the program takes {len(self.arguments)} arguments, but was given {len(arguments)}")
        results = tuple([make(*shape) for make, shape in self._makers] if out is None else out)
        if not _native.call_on_arrays(self._code, self._dtypes, arguments + results):
            ready = tuple(_argument(i, value, self.arguments[i]) for i, value in enumerate(arguments))
            if not _native.call_on_arrays(self._code, self._dtypes, ready + results):
                raise Error(f"out must be writable, C-contiguous arrays of {', '.join(map(str, self.results))}")
        return results

    def prepare(self, *arguments: ArrayLike) -> "Program":
        """Takes the fixed arguments, in order, and keeps none of them. Returns a program that takes the others."""
        if len(arguments) != len(self.fixed):
            raise Error(f"the program has {len(self.fixed)} fixed arguments, but was given {len(arguments)}")
        if not self.fixed:
            return self
        ready = tuple(_argument(i, value, self.arguments[i]) for i, value in zip(self.fixed, arguments, strict=True))
        code = _native.prepare_arrays(self._code, tuple(array.dtype for array in ready), ready)
        assert code is not False
        return Program(code, prepared=set(self.fixed))


def compile(
    text: str | bytes,
    *,
    threads: int = 0,
    cores: int = 0,
    cpu: str | None = None,
    strategy: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    exact: bool = False,
    optimize: bool = True,
    engine: Literal["jit", "interp"] = "jit",
    pairs: Iterable[tuple[int, int]] = (),
    fixed: Iterable[int] = (),
    entry: str | None = None,
) -> Program:
    """Compiles a module, or its function `entry`. The other options are those of `atr_options` in C."""
    fixed = list(fixed)
    return Program(
        compile_code(
            text,
            (),
            pairs,
            entry=entry,
            fixed=fixed,
            threads=threads,
            cores=cores,
            cpu=cpu,
            strategy=strategy,
            cache=cache,
            exact=exact,
            optimize=optimize,
            engine=engine,
        ),
        fixed,
    )
