"""Runs JAX's compiled functions in atrous: all of them after `enable`, or one at a time through `jit`.

hook.py     takes each module on its way to XLA's compiler
rewrite.py  chooses what to cut in it, with work.py to say what is large enough to gain
sharded.py  turns a module for many devices into what one device runs
masks.py    gives a product with a boolean mask the meaning that XLA gives it
cut.py      cuts it into regions, around what atrous does not take
loops.py    keeps a loop that is cut from redoing work and copying its state
region.py   puts a custom call in place of a region
ffi.py      compiles what such a call holds
ahead.py    exports a whole function as an object file
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax

from atrous._settings import Settings

from . import hook
from .ahead import export

__all__ = ["enable", "export", "jit"]


def enable(**options: Any) -> None:
    """Does what ATROUS_JAX=1 does. docs/jax.md lists the options."""
    hook.take_all(Settings("XLA", options))
    jax.clear_caches()  # type: ignore[no-untyped-call]


def jit(
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    donate_argnums: int | Iterable[int] | None = (),
    donate_argnames: str | Iterable[str] | None = (),
    **options: Any,
) -> Callable[..., Any]:
    """Like `jax.jit`, for one function that runs in atrous, however small it is.

    Donation is accepted, and not used: arguments stay valid. No result is weakly typed.
    """
    if function is None:
        return functools.partial(jit, static_argnums=static_argnums, static_argnames=static_argnames, **options)

    @functools.wraps(function)
    def marked(*args: Any, **kwargs: Any) -> Any:
        return jax.tree.map(_strongly_typed, function(*args, **kwargs))

    marked.__name__ = hook.mark(marked.__name__, options)
    numbers = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums or ())
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames or ())
    jitted = jax.jit(marked, static_argnums=numbers or None, static_argnames=names or None)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return jitted(*args, **kwargs)

    vars(call).update(lower=jitted.lower, trace=jitted.trace, eval_shape=jitted.eval_shape)
    return call


def _strongly_typed(result: Any) -> Any:
    its = jax.typeof(result)
    return jax.lax.convert_element_type(result, its.dtype) if its.weak_type else result
