"""CHLO's functions against SciPy's, and XLA's random bits."""

from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import shell
from jax import lax
from scipy import special


def digamma(x):
    """SciPy's own reflection loses digits beside a pole."""
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x)))
    return np.where(x > 0, special.digamma(x), np.where(x == np.round(x), np.nan, reflected))


def zeta(x):
    return np.where(x == 0, np.nan, special.zeta(2.5, abs(x)))


EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, 1e-20, -1e-20, 1e20, -1e20, 89.0, np.inf, -np.inf, np.nan]
# JAX's function, the reference, and where the gradient is compared.
FUNCTIONS = {
    "acos": (lax.acos, np.arccos, (-0.9, 0.9)),
    "asin": (lax.asin, np.arcsin, (-0.9, 0.9)),
    "atan": (lax.atan, np.arctan, (-9, 9)),
    "acosh": (lax.acosh, np.arccosh, (1.1, 9)),
    "asinh": (lax.asinh, np.arcsinh, (-9, 9)),
    "atanh": (lax.atanh, np.arctanh, (-0.9, 0.9)),
    "cosh": (lax.cosh, np.cosh, (-9, 9)),
    "sinh": (lax.sinh, np.sinh, (-9, 9)),
    "bessel_i1e": (lax.bessel_i1e, special.i1e, (-30, 30)),
    "lgamma": (lax.lgamma, lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), (-9, 30)),
    "digamma": (lax.digamma, digamma, (0.1, 30)),  # XLA's own gradient is wrong below 0
    "trigamma": (lambda x: lax.polygamma(jnp.ones_like(x), abs(x)), lambda x: special.polygamma(1, abs(x)), (0.1, 9)),
    "zeta": (lambda x: lax.zeta(jnp.full_like(x, 2.5), abs(x)), zeta, None),
}


@pytest.fixture(scope="module")
def run(package):
    """Runs the text of a function's module, so that nothing can be left to XLA."""
    atrous = import_module("atrous")
    with jax.enable_x64():
        yield lambda f, *args: atrous.compile(jax.jit(f).lower(*args).as_text())(*args)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(run, name, dtype):
    function, reference, _ = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    x = np.concatenate([EDGES, rng.uniform(-1, 1, 200), rng.uniform(-40, 40, 400)]).astype(dtype)
    expected, unit = reference(x.astype(np.float64)).astype(dtype), np.finfo(dtype).eps
    # In f64 the gamma family has no wider type, so near a root only its absolute error is small.
    atol = 64 * unit if "gamma" in name and dtype == np.float64 else np.finfo(dtype).tiny
    np.testing.assert_allclose(run(function, x)[0], expected, rtol=16 * unit, atol=atol)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if FUNCTIONS[name][2]])
def test_our_own_gradients(run, prefix, tmp_path, name):
    function, _, (low, high) = FUNCTIONS[name]
    x = np.random.default_rng(0).uniform(low, high, 100)
    (tmp_path / "f.mlir").write_text(jax.jit(lambda x: function(x).sum()).lower(x).as_text())
    program = import_module("atrous").compile(shell("atrous grad f.mlir --wrt 0", tmp_path))
    np.testing.assert_allclose(program(x)[1], jax.grad(lambda x: function(x).sum())(x), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_next_after(run, dtype):
    values = np.array([0.0, -0.0, 1, -1, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    x, target = (np.ascontiguousarray(grid) for grid in np.meshgrid(values, values))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run(lax.nextafter, x, target)[0], np.nextafter(x, target))


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_random_bits_are_xlas(run, algorithm, dtype):
    def draw(state):
        drawn = []
        for dims in [(), (1,), (7,), (3, 5), (5, 3, 3), (3, 4, 5), (2, 6), (0, 3)]:
            state, bits = lax.rng_bit_generator(state, dims, dtype, algorithm)
            drawn.append(bits)
        return state, *drawn

    state = np.array([0x0123456789ABCDEF, 2**64 - 3], np.uint64)  # the counter carries
    for ours, xlas in zip(run(draw, state), jax.jit(draw)(state), strict=True):
        np.testing.assert_array_equal(ours, xlas)
