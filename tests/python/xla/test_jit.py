"""atrous.jax.jit, against jax.jit."""

import sys
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT, shell


@pytest.fixture(scope="module")
def jit(package):
    return import_module("atrous.jax").jit


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("imports", ["atrous, jax", "jax, atrous"])
def test_either_order_of_import(package, imports):
    script = f"import {imports}, atrous.jax; print(atrous.jax.jit(jax.grad(lambda x: x * x))(3.0))"
    assert shell(f"{sys.executable} -c '{script}'", package) == "6.0\n"


def test_pytrees_keywords_and_unused_arguments(jit):
    table = jnp.arange(300.0)

    def f(tree, unused, *, scale):
        return {"sum": tree["a"] * scale + tree["b"][0], "rest": [None, tree["a"] > 1, table[tree["b"][1]], 7]}

    tree = {"a": np.arange(3.0), "b": (jnp.ones(3, jnp.bfloat16), np.int64(299))}
    assert_same(jit(f)(tree, jnp.zeros(5), scale=0.5), jax.jit(f)(tree, jnp.zeros(5), scale=0.5))


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": "times"}])
def test_one_compilation_for_each_shape_and_static_value(jit, static):
    traces = []

    def repeat(x, times):
        traces.append((x.shape, times))
        return jnp.tile(x, times)

    f = jit(repeat, donate_argnums=0, **static)
    for size, times in [(2, 2), (2, 2), (3, 2), (2, 3), (2, 2)]:
        assert_same(f(jnp.arange(size), times), jnp.tile(jnp.arange(size), times))
    assert traces == [((2,), 2), ((3,), 2), ((2,), 3)]
    assert f(jnp.arange(1), times=4).shape == (4,)


def test_it_is_written_as_jax_jit_is(jit):
    @jit(static_argnums=None, static_argnames="times", exact=True)
    def repeat(x, times):
        return jnp.tile(x, times)

    assert_same(repeat(jnp.arange(2), 2), jnp.array([0, 1, 0, 1]))
    assert repeat.eval_shape(jnp.arange(2), 3).shape == (6,)
    assert 'custom_call_target="atrous"' in repeat.lower(jnp.arange(2), 2).compile().as_text()


def test_equal_static_values_of_two_types_differ(jit):
    f = jit(lambda x, y: x + y, static_argnums=-1)
    assert [f(1, y).dtype for y in (1, 1.0)] == [jnp.int32, jnp.float32]


def test_random_keys_go_in_and_come_out(jit):
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.uniform(used, (5,))

    (key, numbers), (jax_key, jax_numbers) = jit(draw)(jax.random.key(1)), draw(jax.random.key(1))
    assert key == jax_key
    assert_same(numbers, jax_numbers)


def test_64_bit_mode(jit):
    f = jit(lambda x: x / 3)
    with jax.enable_x64():
        assert f(1.0).item() == 1 / 3
    assert f(1.0).dtype == jnp.float32


def test_donated_arguments_stay_valid(jit):
    x = jnp.arange(4.0)
    assert_same(jit(lambda x: x + 1, donate_argnums=0)(x), x + 1)


@pytest.mark.parametrize(
    "transform",
    [jax.jit, jax.vmap, lambda f: jax.grad(lambda x: f(x).sum()), lambda f: lambda x: jax.lax.map(f, x)],
    ids=["jit", "vmap", "grad", "map"],
)
def test_it_composes(jit, transform):
    def f(x):
        return jnp.sin(x) * x

    x, ours = jnp.arange(6.0).reshape(2, 3), transform(jit(f))
    assert_same(ours(x), transform(f)(x))
    hlo = jax.jit(ours).lower(x).compile().as_text()
    assert 'custom_call_target="atrous"' in hlo
    assert " sine(" not in hlo


def test_only_the_marked_function_is_taken(jit):
    hlo = jax.jit(lambda x: jnp.tanh(jit(jnp.sin)(x))).lower(jnp.ones(3)).compile().as_text()
    assert " tanh(" in hlo
    assert " sine(" not in hlo


def test_options_reach_the_library(jit):
    atrous = import_module("atrous")
    with pytest.raises(atrous.Error, match="unknown option 'fast'"):
        jit(jnp.sin, fast=True)
    with pytest.raises(atrous.Error, match="nonesuch"):
        jit(jnp.sin, strategy="nonesuch")(1.0)
    with pytest.raises(atrous.UnsupportedError, match=r"test_jit.py:\d+: atrous leaves stablehlo.fft to XLA"):
        jit(lambda x: jnp.abs(jnp.fft.rfft(x)), strict=True)(jnp.ones(8))


def test_the_example_trains_as_jax_does(package):
    rows = shell(f"{sys.executable} '{ROOT}/examples/train_jax.py' --steps 6", PYTHONPATH=package).splitlines()[1:]
    table = np.loadtxt(rows)
    np.testing.assert_allclose(table[:, 3], table[:, 1], rtol=1e-3)
    assert table[-1, 3] < table[0, 3]


@pytest.mark.parametrize("method", ["linear", "cubic", "lanczos3"])
@pytest.mark.parametrize("shape", [(2, 97, 31, 8), (2, 24, 96, 8)])
def test_a_resize_and_its_gradient(jit, method, shape):
    def both(x):
        y, pull = jax.vjp(lambda x: jax.image.resize(x, shape, method), x)
        return y, pull(y)

    x = np.random.default_rng(0).uniform(1, 2, (2, 48, 48, 8)).astype("f4")
    assert_same(jit(both)(x), jax.jit(both)(x))
