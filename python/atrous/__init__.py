"""Compiles HLO or StableHLO text into a function on numpy arrays."""

import ctypes
import math
import os
from importlib import import_module
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Options, Report, library
from ._library import Shape as _Shape

__all__ = ["Error", "Program", "Shape", "UnsupportedError", "compile"]
__version__: str = library.atr_version().decode()

_ENGINES = ("jit", "interp")
_KINDS = {"s": "int", "u": "uint", "f": "float"}


class Error(Exception):
    """The library refused a module, an option or an argument. The text is its message."""


class UnsupportedError(Error):
    """The input may be right, but atrous does not take it."""


class Shape(NamedTuple):
    """What an argument or result must be."""

    dims: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.dims)}"


def _raise(report: Report) -> NoReturn:
    kinds: dict[int, type[Exception]] = {2: UnsupportedError, 3: MemoryError, 4: OSError}
    raise kinds.get(report.status, Error)(report.message.decode(errors="replace"))


def _shape(shape: _Shape) -> Shape:
    name = library.atr_type_name(shape.type).decode()
    if name == "bf16":
        dtype = import_module("ml_dtypes").bfloat16
    else:
        dtype = "bool" if name == "pred" else _KINDS[name[0]] + name[1:]
    return Shape(tuple(shape.dims.at[: shape.dims.count]), np.dtype(dtype))


def _argument(index: int, value: ArrayLike, shape: Shape) -> NDArray[Any]:
    array = np.asarray(value)
    if not hasattr(value, "dtype"):  # Python's numbers and lists take the parameter's type, if that keeps their values
        converted = array.astype(shape.dtype)
        array = converted if shape.dtype.kind in "fV" or np.array_equal(converted, array) else array
    if array.shape != shape.dims or not np.can_cast(array.dtype, shape.dtype, "equiv"):
        raise Error(f"argument {index} must be {shape}, but is {Shape(array.shape, array.dtype)}")
    ready = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return array if ready else np.array(array, shape.dtype, order="C")


def _result(shape: Shape) -> NDArray[Any]:
    """Starts on a cache line: kernels run faster so, and JAX takes the array without a copy."""
    room = np.empty(math.prod(shape.dims) * shape.dtype.itemsize + 63, np.uint8)
    return np.ndarray(shape.dims, shape.dtype, room, -room.ctypes.data % 64)


def _addresses(arrays: list[NDArray[Any]]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])


class Program:
    """A compiled module, made by `compile`. Any number of threads may call it at once."""

    _free = library.atr_program_free  # at exit, the module's names may be gone before the last program

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._idle_workspaces: list[NDArray[np.uint8]] = []
        arguments, results = range(library.atr_argument_count(handle)), range(library.atr_result_count(handle))
        self.arguments = tuple(_shape(library.atr_argument_shape(handle, i)) for i in arguments)
        self.results = tuple(_shape(library.atr_result_shape(handle, i)) for i in results)
        self.workspace_bytes: int = library.atr_workspace_size(handle, None)

    def __del__(self) -> None:
        self._free(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Program holds machine code, and cannot be copied or pickled: compile its text again")

    def __call__(self, *arguments: ArrayLike) -> tuple[NDArray[Any], ...]:
        """Returns new arrays, one for each result. Arguments and results are in order, with tuples flattened."""
        if len(arguments) != len(self.arguments):
            raise Error(f"the program takes {len(self.arguments)} arguments, but was given {len(arguments)}")
        inputs = [_argument(i, value, self.arguments[i]) for i, value in enumerate(arguments)]
        outputs = [_result(shape) for shape in self.results]
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = np.empty(self.workspace_bytes, np.uint8)
        report = Report()
        failed = library.atr_run(
            self._handle, _addresses(inputs), _addresses(outputs), workspace.ctypes.data, None, report
        )
        self._idle_workspaces.append(workspace)
        if failed:
            _raise(report)
        return tuple(outputs)


def compile(
    text: str | bytes,
    *,
    threads: int = 0,
    cpu: str | None = None,
    strategy: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    exact: bool = False,
    optimize: bool = True,
    engine: Literal["jit", "interp"] = "jit",
) -> Program:
    """Compiles a module. The options are those of `atr_options` in C."""
    if engine not in _ENGINES:
        raise Error(f"unknown engine {engine!r}: the engines are {', '.join(_ENGINES)}")
    options = Options(ctypes.sizeof(Options), _ENGINES.index(engine), threads, no_optimize=not optimize, exact=exact)
    for field, value in (("cpu", cpu), ("strategy", strategy), ("cache", cache)):
        setattr(options, field, None if value is None else os.fsencode(value))
    source, report = text.encode() if isinstance(text, str) else text, Report()
    graph = library.atr_parse(source, len(source), None, report) or _raise(report)
    try:
        return Program(library.atr_compile(graph, options, report) or _raise(report))
    finally:
        library.atr_graph_free(graph)
