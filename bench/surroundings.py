"""Small programs of the kinds that surround convolutions, as JAX users write them.

Each takes a scale, and returns a function and its arguments. Ten times the scale is ten times the work."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Program = tuple[Callable[..., Any], tuple[Any, ...]]
PROGRAMS: dict[str, Callable[[int], Program]] = {}
BORDER = ((0, 0), (2, 2), (2, 2), (0, 0))


def program(make: Callable[[int], Program]) -> Callable[[int], Program]:
    PROGRAMS[make.__name__.replace("_", "-")] = make
    return make


def normal(*dims: int) -> Any:
    return np.random.default_rng(dims).standard_normal(dims, "f4")


def integers(high: int, *dims: int) -> Any:
    return np.random.default_rng(high).integers(0, high, dims, "i4")


def gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.grad(lambda *args: jnp.square(function(*args)).sum())


# ---- Vision ----


@program
def edge_pad(n: int) -> Program:
    return lambda x: jnp.pad(x, BORDER, "edge"), (normal(n, 200, 200, 3),)


@program
def reflect_pad_gradient(n: int) -> Program:
    return gradient(lambda x: jnp.pad(x, BORDER, "reflect")), (normal(n, 200, 200, 3),)


@program
def wrap_pad_gradient(n: int) -> Program:
    return gradient(lambda x: jnp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), "wrap")), (normal(n, 32, 64, 64),)


@program
def integral_image(n: int) -> Program:
    return lambda x: x.cumsum(1).cumsum(2), (normal(n, 300, 300),)


@program
def histogram(n: int) -> Program:
    return lambda x: jnp.bincount(x, length=256), (integers(256, 100000 * n),)


@program
def median_filter(n: int) -> Program:
    def median(x: Any) -> Any:
        return jnp.sort(jnp.stack([x[:, i : i + 62, j : j + 62] for i in range(3) for j in range(3)], -1))[..., 4]

    return median, (normal(n, 64, 64),)


@program
def colour_space(n: int) -> Program:
    return lambda x, m: jnp.clip(x / np.float32(255) @ m, 0, 1), (
        integers(256, n, 200, 200, 3).astype("u1"),
        normal(3, 3),
    )


@program
def stack_channels(n: int) -> Program:
    return lambda x: jnp.stack([x[..., 2] * 2, x[..., 1] + 1, x[..., 0]], -1), (normal(n, 200, 200, 3),)


@program
def random_crop(n: int) -> Program:
    def crop(image: Any, at: Any) -> Any:
        window = lax.dynamic_slice(image, (at[0], at[1], 0), (64, 64, 3))
        return jnp.where(at[0] % 2 == 0, window, window[:, ::-1])

    return jax.vmap(crop), (normal(8 * n, 80, 80, 3), integers(16, 8 * n, 2))


@program
def shifted_windows(n: int) -> Program:
    def windows(x: Any) -> Any:
        return jnp.roll(x, (-3, -3), (1, 2)).reshape(-1, 8, 7, 8, 7, 48).swapaxes(2, 3).reshape(-1, 49, 48)

    return windows, (normal(n, 56, 56, 48),)


@program
def repeat_pixels(n: int) -> Program:
    return gradient(lambda x: jnp.tanh(x.repeat(2, 1).repeat(2, 2))), (normal(n, 100, 100, 3),)


@program
def box_overlaps(n: int) -> Program:
    def overlaps(a: Any, b: Any) -> Any:
        sides = jnp.minimum(a[:, None, 2:], b[:, 2:]) - jnp.maximum(a[:, None, :2], b[:, :2])
        return sides.clip(0).prod(-1).max(1)

    return overlaps, (normal(300 * n, 4), normal(500, 4))


@program
def suppress_boxes(n: int) -> Program:
    def suppress(overlaps: Any) -> Any:
        def turn(i: Any, kept: Any) -> Any:
            return kept & ~(kept[i % 256] & (overlaps[i] > 2.5) & (jnp.arange(256) > i % 256))

        return lax.fori_loop(0, len(overlaps), turn, jnp.ones(256, bool))

    return suppress, (normal(500 * n, 256),)


@program
def pixel_labels(n: int) -> Program:
    def loss(logits: Any, labels: Any) -> Any:
        return jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()

    return jax.grad(loss), (normal(n, 128, 128, 3), integers(3, n, 128, 128))


@program
def total_variation(n: int) -> Program:
    return jax.grad(lambda x: abs(jnp.diff(x, axis=1)).sum() + abs(jnp.diff(x, axis=2)).sum()), (
        normal(n, 200, 200, 3),
    )


# ---- Audio and signals ----


@program
def frames(n: int) -> Program:
    def framed(x: Any) -> Any:
        x = jnp.pad(x, 200, "reflect")
        return x[jnp.arange(0, len(x) - 400, 160)[:, None] + jnp.arange(400)] * jnp.hanning(400)

    return framed, (normal(20000 * n),)


@program
def overlap_add(n: int) -> Program:
    def add(parts: Any) -> Any:
        return jnp.zeros(160 * len(parts) + 400).at[160 * jnp.arange(len(parts))[:, None] + jnp.arange(400)].add(parts)

    return add, (normal(200 * n, 400),)


@program
def biquad(n: int) -> Program:
    def turn(state: Any, x: Any) -> Any:
        y = 0.2 * x + state[0]
        return jnp.stack([0.4 * x + 0.5 * y + state[1], 0.2 * x - 0.3 * y]), y

    return lambda xs: lax.scan(turn, jnp.zeros(2), xs)[1], (normal(20000 * n),)


@program
def oscillators(n: int) -> Program:
    return gradient(lambda f: jnp.sin(jnp.cumsum(f / 100, 0)).mean(1)), (normal(4000 * n, 20),)


@program
def peak_hold(n: int) -> Program:
    return lambda x: (lax.cummax(abs(x), 1), lax.cumlogsumexp(x, 1, reverse=True)), (normal(4, 20000 * n),)


@program
def moving_average(n: int) -> Program:
    return lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 101), (1, 1), "SAME"), (normal(2, 10000 * n),)


@program
def linear_recurrence(n: int) -> Program:
    def compose(first: Any, second: Any) -> Any:
        return first[0] * second[0], second[0] * first[1] + second[1]

    return lambda a, b: lax.associative_scan(compose, (jnp.tanh(a), b))[1], (normal(1000 * n, 32),) * 2


@program
def resample(n: int) -> Program:
    return lambda y, at: jnp.interp(1000 * at, jnp.arange(4096.0) - 2048, y), (normal(4096), normal(20000 * n))


@program
def viterbi(n: int) -> Program:
    def decode(scores: Any, moves: Any) -> Any:
        def turn(best: Any, score: Any) -> Any:
            return (best[:, None] + moves).max(0) + score, (best[:, None] + moves).argmax(0)

        last, back = lax.scan(turn, jnp.zeros(24), scores)
        return lax.scan(lambda state, row: (row[state], state), last.argmax(), back, reverse=True)[1]

    return decode, (normal(500 * n, 24), normal(24, 24))


@program
def interleave_channels(n: int) -> Program:
    return lambda x: jnp.stack([x[::2] + x[1::2], x[::2] - x[1::2]], -1).ravel(), (normal(200000 * n),)


# ---- Simulation ----


@program
def rolled_stencil(n: int) -> Program:
    def step(u: Any, _: int) -> Any:
        return u + 0.1 * (sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * u)

    return lambda u: functools.reduce(step, range(4 * n), u), (normal(200, 200),)


@program
def game_of_life(n: int) -> Program:
    def turn(_: Any, alive: Any) -> Any:
        near = sum(jnp.roll(alive, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        return ((near == 3) | ((alive == 1) & (near == 4))).astype("u1")

    return lambda alive: lax.fori_loop(0, 10, turn, alive), (integers(2, 100 * n, 256).astype("u1"),)


@program
def lattice_boltzmann(n: int) -> Program:
    def stream(f: Any) -> Any:
        moved = [jnp.roll(f[..., k], (k // 3 - 1, k % 3 - 1), (0, 1)) for k in range(9)]
        f = jnp.stack(moved, -1)
        return 0.9 * f + 0.1 * f.mean(-1, keepdims=True)

    return stream, (normal(50 * n, 200, 9),)


@program
def gravity(n: int) -> Program:
    def pull(at: Any, others: Any) -> Any:
        apart = others - at[:, None]
        return (apart * lax.rsqrt(jnp.square(apart).sum(-1, keepdims=True) + 0.1) ** 3).sum(1)

    return pull, (normal(100 * n, 3), normal(1000, 3))


@program
def lorenz(n: int) -> Program:
    def turn(p: Any, _: None) -> Any:
        slope = jnp.array([10 * (p[1] - p[0]), p[0] * (8 - p[2]) - p[1], p[0] * p[1] - 3 * p[2]])
        return p + 0.001 * slope, p

    return lambda p: lax.scan(turn, p, length=10000 * n)[1], (normal(3),)


@program
def deposit_particles(n: int) -> Program:
    def deposit(at: Any) -> Any:
        cells = jnp.floor(16 * at + 64).astype("i4")
        return jnp.zeros((128, 128)).at[cells[:, 0], cells[:, 1]].add(1)

    return deposit, (normal(50000 * n, 2),)


@program
def chained_slices(n: int) -> Program:
    return lambda x: functools.reduce(lambda x, _: 0.5 * (x[1:] + x[:-1]), range(6 * n), x), (normal(50000),)


@program
def mandelbrot(n: int) -> Program:
    def escape(c: Any) -> Any:
        def turn(s: Any) -> Any:
            return s[0] + 1, s[1] ** 2 - s[2] ** 2 + c[0], 2 * s[1] * s[2] + c[1]

        return lax.while_loop(lambda s: (s[0] < 12) & (s[1] ** 2 + s[2] ** 2 < 4), turn, (0, 0.0, 0.0))[0] / 12

    return jax.vmap(escape), (normal(10000 * n, 2),)
