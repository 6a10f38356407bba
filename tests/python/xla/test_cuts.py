"""What XLA does for a function must survive its being cut: the meaning of a mask, top-k, and frugal loops."""

import re
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

RNG = np.random.default_rng(0)
X = np.array([[1, np.inf, 2], [np.nan, 3, -np.inf], [4, 5, np.nan]], "f4")
PRODUCTS = {
    "plain": lambda x, p: x * p,
    "swapped": lambda x, p: p * x,
    "f16": lambda x, p: x.astype("f2") * p,
    "bf16": lambda x, p: x.astype(jnp.bfloat16) * p,
    "reshaped": lambda x, p: x.reshape(9) * p.astype("f4").reshape(9),
    "new axis": lambda x, p: x[None] * p.astype("f4"),
    "repeated": lambda x, p: x * p[0],
    "scaled": lambda x, p: x * (p * 2.0),
    "attention": lambda x, p: jax.nn.softmax(~p * -jnp.inf),
    "out of a call": lambda x, p: (jax.nn.one_hot(p.argmax(1), 3) * x).sum(1),
    "into one of two calls": lambda x, p: [times(x, p.astype("f4")), times(x, p * 2.0)],
    "einsum": lambda x, p: jnp.einsum("ij,ij->i", x, p.astype("f4")),
    "matmul": lambda x, p: x @ p.astype("f4"),
    "invariant": lambda x, p: (lambda m: lax.fori_loop(0, p.sum(), lambda _, c: c + x * m, 0 * m))(p.astype("f4")),
    "carried": lambda x, p: lax.fori_loop(0, p.sum(), lambda _, m: x * m, p.astype("f4")),
    "gradient": lambda x, p: jax.grad(lambda y: ((y > 0) * jnp.sqrt(y)).sum())(jnp.where(p, x, 0)),
}


@jax.jit
def times(a, b):
    return a * b


@pytest.fixture(scope="module")
def jit(package):
    return import_module("atrous.jax").jit


def compiled_text(jit, f, *args):
    """Checks the results against XLA's, and returns the HLO."""
    for a, b in zip(jax.tree.leaves(jit(f)(*args)), jax.tree.leaves(jax.jit(f)(*args)), strict=True):
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-4, atol=1e-5)
    return jit(f).lower(*args).compile().as_text()


def our_calls(hlo):
    return [line for line in hlo.splitlines() if 'custom_call_target="atrous"' in line]


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_mask_hides_a_nan_where_it_does_in_xla(jit, name):
    assert our_calls(compiled_text(jit, PRODUCTS[name], X, np.isfinite(X)))


def test_xla_still_finds_a_top_k(jit):
    hlo = compiled_text(jit, lambda x: lax.approx_max_k(jnp.tanh(x), 3), RNG.standard_normal((4, 1000), "f4"))
    assert our_calls(hlo)
    assert 'custom_call_target="TopK"' in hlo


@pytest.mark.parametrize("look_up", [lambda table, i: table[i], lambda table, i: jnp.take(table, i, 0)])
def test_only_the_rows_that_are_read_are_dequantized(jit, look_up):
    table, scales = jnp.asarray(RNG.integers(-8, 8, (1000, 8)), jnp.int4), RNG.random((1000, 1), "f4")
    hlo = compiled_text(jit, lambda t, s, i: jnp.tanh(look_up(t.astype("f4") * s, i)), table, scales, np.arange(3))
    assert our_calls(hlo)
    assert not any("[1000,8]" in call for call in our_calls(hlo))


def spectral(x):
    return jnp.fft.irfft(jnp.fft.rfft(x) * 0.5)


def twice(i, history, x):
    history = history.at[i].set(x)
    return history.at[i + 1].set(spectral(history[i - 1]))


def in_a_branch(i, history, x):
    return lax.cond(i % 2 == 0, lambda: history.at[i].set(spectral(x)), lambda: history.at[i].add(x))


def in_an_inner_loop(i, history, x):
    history = lax.fori_loop(0, 3, lambda j, history: history.at[i + j].add(x), history)
    return history.at[i].set(spectral(history[i]))


@pytest.mark.parametrize("turn", [twice, in_a_branch, in_an_inner_loop])
def test_a_loop_that_is_cut_updates_its_state_in_place(jit, turn):
    def f(history, x):
        return lax.fori_loop(1, 9, lambda i, history: turn(i, history, x * i), history)

    def copies(hlo):
        return len(re.findall(r"f32\[50,8\]\S* copy\(", hlo))

    args = RNG.random((50, 8), "f4"), RNG.random(8, "f4")
    hlo = compiled_text(jit, f, *args)
    writes = [call for call in our_calls(hlo) if "f32[50,8]" in call.partition("custom-call(")[0]]
    assert len(writes) == 2
    assert all("output_to_operand_aliasing" in call for call in writes)
    assert copies(hlo) <= copies(jax.jit(f).lower(*args).compile().as_text())


def test_an_array_that_is_updated_may_still_be_read(jit):
    def f(history, x):
        return spectral(history.at[1].set(x)), history, history.at[2].set(x)

    history = jnp.arange(32.0).reshape(4, 8)
    assert our_calls(compiled_text(jit, f, history, np.ones(8, "f4")))
    np.testing.assert_array_equal(history.ravel(), np.arange(32.0))


@pytest.mark.parametrize("turns", [0, 3])
def test_what_is_invariant_leaves_loops_that_are_cut(jit, turns):
    def f(w, x, turns):
        def inner(_, x):
            return spectral(x + jnp.tanh(w).mean(0))

        return lax.fori_loop(0, turns, lambda _, x: lax.fori_loop(0, turns, inner, x), x)

    inside, _, entry = compiled_text(jit, f, RNG.random((50, 8), "f4"), RNG.random(8, "f4"), turns).partition("ENTRY")
    assert not any("f32[50,8]" in call for call in our_calls(inside))
    assert any("f32[50,8]" in call for call in our_calls(entry))
