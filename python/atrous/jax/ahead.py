"""Exports a function as an object file. The arrays that it closes over become constants."""

from array import array
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import tree_leaves_with_path

from atrous._compile import Destination, Leaf, compile_code
from atrous._export import Path, as_arguments, check_options, name_of, named_leaves
from atrous._native import UnsupportedError
from atrous._settings import Settings

from .cut import Cutter
from .masks import select_in_products
from .mlir import functions_of, ir


def export(function: Callable[..., Any], example_args: Any, path: Path, **options: Any) -> None:
    """Writes `path`.o and `path`.h, for arrays of the examples' shapes and types.

    Buffers are row-major, whatever the examples' strides. The object runs only on CPUs like this one, unless `cpu`
    names another, such as "x86-64-v3"; `atrous --help` lists them. The other options are `target`, `cores`, `exact`,
    `strategy` and `threads`."""
    check_options(options)
    args = as_arguments(example_args)
    traced, results = jax.make_jaxpr(function, return_shape=True)(*args)

    def flat(*leaves: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, leaves[: len(traced.consts)], *leaves[len(traced.consts) :])

    shapes = jax.tree.leaves(jax.eval_shape(lambda *given: given, *args))
    module: Any = jax.jit(flat, keep_unused=True).lower(*traced.consts, *shapes).compiler_ir()
    with module.context, ir.Location.unknown():
        functions = functions_of(module.operation)
        select_in_products(functions)
        if refusal := Cutter(functions, Settings("XLA", {}), True).first_refusal(functions["main"]):
            raise UnsupportedError("{2}: atrous cannot export {0}: {1}".format(*refusal))

    leaves = [_leaf(value, has_elements=True) for value in traced.consts]
    leaves += [_leaf(shape, has_elements=False) for shape in shapes]
    names = [name for name, _ in named_leaves(function, args, tree_leaves_with_path)]
    destination = Destination(path, names, [name_of(keys) for keys, _ in tree_leaves_with_path(results)])
    compile_code(module.operation.get_asm(enable_debug_info=True), leaves, destination=destination, **options)


def _leaf(value: Any, has_elements: bool) -> Leaf:
    if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value) if has_elements else jax.eval_shape(jax.random.key_data, value)
    dtype = jax.dtypes.canonicalize_dtype(value.dtype)
    bits = 8 * dtype.itemsize
    name = {"b": "pred", "i": f"s{bits}", "u": f"u{bits}", "f": f"f{bits}"}.get(dtype.kind, "bf16")
    return name, array("q", value.shape).tobytes(), np.asarray(value, dtype).tobytes() if has_elements else None
