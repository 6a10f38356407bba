"""Trains one small network twice, with jax.jit and with atrous.jax.jit, and prints the losses and times.

The images are made up: each class is a pattern of its own, under noise.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import atrous.jax

Weights = dict[str, jax.Array]
CLASSES, BATCH, SIDE = 10, 32, 32
SHAPES = {"stem": (3, 3, 3, 32), "depthwise": (3, 3, 1, 32), "strided": (3, 3, 32, 64), "head": (1024, CLASSES)}


def layer(x: jax.Array, w: jax.Array, stride: int = 1, groups: int = 1) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layout, groups)
    return jnp.maximum(y, 0)


def loss(weights: Weights, images: jax.Array, labels: jax.Array) -> jax.Array:
    x = layer(images, weights["stem"])
    x = layer(x, weights["depthwise"], groups=32)
    x = layer(x, weights["strided"], stride=2)
    logits = x.reshape(BATCH, 4, 4, 4, 4, 64).mean((2, 4)).reshape(BATCH, -1) @ weights["head"]
    return -jax.nn.log_softmax(logits)[jnp.arange(BATCH), labels].mean()


def step(weights: Weights, images: jax.Array, labels: jax.Array) -> tuple[Weights, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(weights, images, labels)
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps

    keys = iter(jax.random.split(jax.random.key(0), 1 + len(SHAPES) + 2 * steps))
    patterns = jax.random.normal(next(keys), (CLASSES, 4, 4, 3)).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
    start = {name: jax.nn.initializers.he_normal()(next(keys), shape) for name, shape in SHAPES.items()}
    trainers: dict[str, Callable[..., Any]] = {"jax": jax.jit(step), "atrous": atrous.jax.jit(step)}
    weights = dict.fromkeys(trainers, start)

    print("step" + "".join(f"{name + ' loss':>14}{'ms':>9}" for name in trainers) + "   (step 0 compiles)")
    for number in range(steps):
        labels = jax.random.randint(next(keys), (BATCH,), 0, CLASSES)
        images = (patterns[labels] + jax.random.normal(next(keys), (BATCH, SIDE, SIDE, 3))).block_until_ready()
        row = f"{number:4}"
        for name, train in trainers.items():
            began = time.perf_counter()
            weights[name], value = train(weights[name], images, labels)
            row += f"{float(value):14.6f}{1000 * (time.perf_counter() - began):9.1f}"
        print(row)


if __name__ == "__main__":
    main()
