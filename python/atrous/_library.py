"""The parts of atrous.h that the package calls, declared for ctypes."""

from ctypes import CDLL, POINTER, Structure, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

# LLVM needs libstdc++, and the first one loaded serves the whole process. Under conda that must be conda's newer one,
# which numpy brings in, or a later `import jax` fails.
import numpy  # noqa: F401


class Report(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 1020))


class Dims(Structure):
    _fields_ = (("count", c_int), ("at", c_int64 * 16))


class Shape(Structure):
    _fields_ = (("type", c_int), ("dims", Dims), ("bytes", c_size_t))


class Options(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("engine", c_int),
        ("threads", c_int),
        ("cpu", c_char_p),
        ("target", c_char_p),
        ("strategy", c_char_p),
        ("cache", c_char_p),
        ("pairs", c_void_p),
        ("pair_count", c_int),
        ("no_optimize", c_bool),
        ("exact", c_bool),
        ("draw", c_bool),
    )


# A call through CDLL releases the GIL.
library = CDLL(str(Path(__file__).with_name("libatrous.so")))

for name, result, parameters in (
    ("atr_version", c_char_p, ()),
    ("atr_type_name", c_char_p, (c_int,)),
    ("atr_parse", c_void_p, (c_char_p, c_size_t, c_char_p, POINTER(Report))),
    ("atr_graph_free", None, (c_void_p,)),
    ("atr_compile", c_void_p, (c_void_p, POINTER(Options), POINTER(Report))),
    ("atr_program_free", None, (c_void_p,)),
    ("atr_argument_count", c_int, (c_void_p,)),
    ("atr_result_count", c_int, (c_void_p,)),
    ("atr_argument_shape", Shape, (c_void_p, c_int)),
    ("atr_result_shape", Shape, (c_void_p, c_int)),
    ("atr_workspace_size", c_size_t, (c_void_p, c_void_p)),
    ("atr_run", c_int, (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p, POINTER(Report))),
):
    getattr(library, name).restype = result
    getattr(library, name).argtypes = parameters
