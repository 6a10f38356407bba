"""A stand-in for `jax.jit` at the top level of a training loop."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np

import atrous

__all__ = ["jit"]


def _is_key(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key))


def _compile(function: Callable[..., Any], leaves: list[Any], options: dict[str, Any]) -> Callable[[list[Any]], Any]:
    """Makes a function from leaves like these to `function`'s tree of results. Random keys cross as their bits."""
    lowered = jax.jit(function, keep_unused=True).lower(*leaves)
    program = atrous.compile(lowered.as_text(), **options)
    outputs, tree = jax.tree.flatten(lowered.out_info)
    keys_in = {i for i, leaf in enumerate(leaves) if _is_key(jax.typeof(leaf))}
    keys_out = {i: output.dtype for i, output in enumerate(outputs) if _is_key(output)}

    def run(leaves: list[Any]) -> Any:
        arguments = [
            np.asarray(jax.random.key_data(leaf) if i in keys_in else leaf, shape.dtype)
            for i, (leaf, shape) in enumerate(zip(leaves, program.arguments, strict=True))
        ]
        results = jax.device_put(list(program(*arguments)))
        for i, dtype in keys_out.items():
            results[i] = jax.random.wrap_key_data(results[i], dtype=dtype)
        return jax.tree.unflatten(tree, results)

    return run


def _static_places(
    function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
) -> set[int | str]:
    """As in JAX, an argument that only one of the two lists gives is static both by position and by keyword."""
    by_number = {numbers} if isinstance(numbers, int) else set(numbers)
    by_name = {names} if isinstance(names, str) else set(names)
    places: set[int | str] = {*by_number, *by_name}
    if bool(by_number) != bool(by_name):
        for number, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and places & {number, parameter.name}:
                places |= {number, parameter.name}
    return places


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Callable[..., Any]:
    """Compiles `function` once for each set of shapes and static values. `options` go to `atrous.compile`.

    Donation is accepted, and not used: arguments stay valid.
    """
    places = _static_places(function, static_argnums, static_argnames)
    compiled: dict[Hashable, Callable[[list[Any]], Any]] = {}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        static_args = {i: value for i, value in enumerate(args) if i in places or i - len(args) in places}
        static_kwargs = {name: value for name, value in sorted(kwargs.items()) if name in places}
        dynamic_args = [None if i in static_args else value for i, value in enumerate(args)]
        leaves, tree = jax.tree.flatten((dynamic_args, {k: v for k, v in kwargs.items() if k not in places}))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            raise TypeError("atrous.jax.jit must be outermost: put jax.grad, jax.vmap and jax.jit inside it")

        def on_leaves(*traced: Any) -> Any:
            args, kwargs = jax.tree.unflatten(tree, traced)
            return function(*(static_args.get(i, value) for i, value in enumerate(args)), **kwargs, **static_kwargs)

        statics = tuple((place, type(value), value) for place, value in [*static_args.items(), *static_kwargs.items()])
        key = (tree, statics, tuple(map(jax.typeof, leaves)))
        if key not in compiled:
            compiled[key] = _compile(on_leaves, leaves, options)
        return compiled[key](leaves)

    return call
