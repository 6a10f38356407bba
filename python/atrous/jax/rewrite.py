"""Chooses what to cut in a module, and has XLA compile the result."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from atrous._settings import Settings

from . import ffi, sharded
from .cut import Cutter
from .masks import select_in_products
from .mlir import Functions, Op, blocks_of, callee_of, copy_module, functions_of, ir, run_passes, source_line, walk
from .sharded import Compile
from .work import Meter

if TYPE_CHECKING:
    from .hook import Requests


def compile_module(module: Any, options: Any, requests: "Requests", in_xla: Compile, uncached: Compile) -> Any:
    """Returns None if it is all left to XLA. JAX keeps the module, so that is never changed. Both `in_xla` and
    `uncached` have XLA compile a module, and the second goes past JAX's persistent cache."""
    ffi.register()  # even so, since a stored executable may be loaded next
    functions = functions_of(module.operation)
    marks = [settings for name in functions if (settings := requests.marked(name))] if requests.marks else []
    own = requests.marked(module.operation.attributes["sym_name"].value)
    if not own and requests.default and (requests.even_tiny or not Meter(functions).total([functions["main"]]).is_tiny):
        settings, even_tiny = requests.default, requests.even_tiny
    else:
        settings, even_tiny = own, True
    if not settings and not marks:
        return None

    with module.context, ir.Location.unknown(), ffi.compiling():
        if options.executable_build_options.num_partitions > 1:
            # XLA's partitioner inlines every function, so the strictest of the marks must serve for all.
            asked = [one for one in (settings, *marks) if one]
            settings = max(asked, key=lambda one: bool(one.library.get("exact")))
            options = copy.deepcopy(options)
            new, calls = _cut_for_devices(module, options, settings, even_tiny, uncached)
        else:
            new, calls = copy_module(module), 0
            functions = functions_of(new.operation)
            select_in_products(functions)
            for name in _callees_first(functions, "main", set()) if marks else ["main"]:
                if its := settings if name == "main" else requests.marked(name):
                    cutter = Cutter(functions, its, even_tiny or name != "main")
                    cutter.cut(blocks_of(functions[name])[0], _donations(functions[name]))
                    calls += cutter.calls
        return in_xla(_pruned(new), options) if calls else None


def _cut_for_devices(
    module: Any, options: Any, settings: Settings, even_tiny: bool, uncached: Compile
) -> tuple[Any, int]:
    """XLA would run a custom call on whole arrays, on every device. So only what has one device's shapes is cut."""
    new = copy_module(module)
    functions = functions_of(new.operation)
    _, rest = sharded.split(new.operation)
    if Meter(functions).total(rest).convolves:
        try:
            new = sharded.per_device(module, options, uncached)
        except NotImplementedError as error:
            settings.report("a sharded function", str(error), source_line(rest[-1]))
        functions = functions_of(new.operation)
    elif not Meter(functions).total(rest).is_tiny:
        settings.report("a sharded function", "it has no convolution, and is not in shard_map", source_line(rest[-1]))
    select_in_products(functions)
    cutter = Cutter(functions, settings, even_tiny)
    for body in sharded.split(new.operation)[0]:
        cutter.cut(body, {})
    return new, cutter.calls


def _callees_first(functions: Functions, name: str, seen: set[str]) -> Iterator[str]:
    seen.add(name)
    for callee in [callee for op in walk(functions[name]) if (callee := callee_of(op))]:
        if callee not in seen:
            yield from _callees_first(functions, callee, seen)
    yield name


def _donations(function: Op) -> dict[int, int]:
    arguments = function.attributes["arg_attrs"] if "arg_attrs" in function.attributes else []  # noqa: SIM401
    return {its["tf.aliasing_output"].value: i for i, its in enumerate(arguments) if "tf.aliasing_output" in its}


def _pruned(module: Any) -> Any:
    """Without the functions that nothing calls any more, which XLA would still read."""
    run_passes(module, "symbol-dce")
    return module
