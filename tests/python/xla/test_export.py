"""Functions exported as object files."""

import re
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import call_object


@pytest.fixture(scope="module")
def export(package):
    return import_module("atrous").jax.export


def test_an_exported_function_agrees_with_jax(export, prefix, tmp_path):
    random = np.random.default_rng(0)
    weights = {"w": jnp.asarray(random.normal(size=(3, 3, 32, 32)), jnp.float32), "b": random.normal(size=32)}
    key = jax.random.key(3)

    def predict(batch, unused):
        y = jax.lax.conv(batch["image"], weights["w"].transpose(3, 2, 0, 1), (1, 1), "SAME").mean((2, 3))
        return {"scores": y + weights["b"] + jax.random.uniform(key), "top": (jnp.argsort(y)[:, -1], batch["id"])}

    args = {"id": np.array([7, 9], np.int32), "image": random.normal(size=(2, 32, 16, 16)).astype("f4")}, np.float32(0)
    export(predict, args, tmp_path / "m.o")
    expected = [np.asarray(result) for result in jax.tree.leaves(predict(*args))]
    for actual, wanted in zip(call_object(tmp_path, jax.tree.leaves(args), expected), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
    names = re.findall(r'_BYTES \d+ /\* \S+ "(.*)"', (tmp_path / "m.h").read_text())
    assert names == ["batch.id", "batch.image", "unused", "scores", "top.0", "top.1"]


def test_a_mask_hides_an_infinity_as_under_jit(export, prefix, tmp_path):
    args = np.array([0, -np.inf, -2], "f4"), np.int32(2)
    export(lambda log_p, label: (jax.nn.one_hot(label, 3) * log_p).sum(), args, tmp_path / "m")
    assert call_object(tmp_path, args, [np.float32(0)]) == [-2]


def test_what_cannot_be_exported_is_named(export, tmp_path):
    def turn(_, x):
        return jnp.linalg.cholesky(x)

    line = turn.__code__.co_firstlineno + 1
    with pytest.raises(
        import_module("atrous").UnsupportedError, match=rf"test_export.py:{line}: .* export lapack_spotrf"
    ):
        export(lambda x: jax.lax.fori_loop(0, 3, turn, x), jnp.eye(3), tmp_path / "m")
    assert not list(tmp_path.iterdir())
