"""Programs that test_enable.py runs, with ATROUS_JAX and without. Each returns a function and its arguments.

`programs.py FILE NAME...` saves each one's results and the HLO that XLA ran."""

import os
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_num_cpu_devices", 1 if "RANK" in os.environ else 6)
RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 8, 12, 12), "f4"), RNG.standard_normal((8, 8, 3, 3), "f4") / 8
WHOLE, SPLIT = jax.P(), jax.P("batch")


def layer(x, w):
    return jnp.tanh(lax.conv(x, w, (1, 1), "SAME"))


def loss(w, x):
    return jnp.square(layer(layer(x, w), w)).mean()


def spectral(x):
    return jnp.fft.irfft2(jnp.fft.rfft2(x) * 0.5j)


def plain():
    return jax.value_and_grad(loss), W, X


def around_an_fft():
    return jax.grad(lambda w, x: layer(spectral(layer(x, w)), w).var()), W, X


def around_lapack():
    return lambda w, x: layer(jnp.linalg.solve(layer(x, w) + 20 * jnp.eye(12), x), w), W, X


def callback_in_a_loop():
    return lambda w, x: lax.fori_loop(0, 3, lambda _, x: layer(jax.pure_callback(np.sort, x, x), w), x), W, X


def fft_in_a_branch_of_a_scan():
    def turn(w, x, i):
        x = lax.cond(i % 2 == 0, lambda: spectral(layer(x, w)), lambda: layer(x, w))
        return x, x.var()

    return jax.grad(lambda w, x: lax.scan(lambda x, i: turn(w, x, i), x, jnp.arange(3))[1].sum()), W, X


def large_constants():
    return lambda w: layer(jnp.asarray(X), w) + np.arange(12.0), W


def mesh(**more):
    sizes = more | {"batch": 2}
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (jax.sharding.AxisType.Auto,) * len(sizes))


def placed(array, spec, **more):
    return jax.make_array_from_callback(array.shape, jax.NamedSharding(mesh(**more), spec), array.__getitem__)


def shard_map():
    step = jax.grad(lambda w, x: lax.pmean(loss(w, x), "batch"))
    return (
        jax.shard_map(step, mesh=mesh(), in_specs=(WHOLE, SPLIT), out_specs=WHOLE),
        placed(W, WHOLE),
        placed(X, SPLIT),
    )


def pmap():
    step = jax.pmap(lambda w, x: lax.pmean(jax.grad(loss)(w, x), "batch"), "batch", in_axes=(None, 0))
    return step, W, X.reshape(2, 2, *X.shape[1:])


def sharded_by_batch():
    return jax.value_and_grad(loss), placed(W, WHOLE), placed(X, SPLIT)


def sharded_by_rows():
    return lambda w, x: layer(layer(x, w), w), placed(W, WHOLE), placed(X, jax.P(None, None, "batch"))


def sharded_on_two_axes():
    w, x = placed(W, jax.P("batch"), rows=3), placed(X, jax.P("batch", None, "rows"), rows=3)
    return jax.grad(loss, (0, 1)), w, x


def sharded_around_a_callback():
    return lambda w, x: layer(jax.pure_callback(np.sort, X, layer(x, w)), w), placed(W, WHOLE), placed(X, SPLIT)


def run(name):
    function, *args = globals()[name]()
    compiled = (function if hasattr(function, "lower") else jax.jit(function)).lower(*args).compile()
    leaves = jax.tree.leaves(compiled(*args))
    return [np.asarray(a if a.is_fully_addressable else a.addressable_data(0)) for a in leaves], compiled.as_text()


if __name__ == "__main__":
    if "RANK" in os.environ:
        jax.distributed.initialize(os.environ["COORDINATOR"], 2, int(os.environ["RANK"]))
    Path(sys.argv[1]).write_bytes(pickle.dumps({name: run(name) for name in sys.argv[2:]}))
