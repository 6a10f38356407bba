"""Layers and training steps in JAX, which XLA runs and which atrous is given as StableHLO."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conv import Conv, Dims
from nets import Layers, Net, Step, Tensor, batch

jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]


def convolve(x: Tensor, w: Tensor, stride: int, pads: list[tuple[int, int]], dilation: int, groups: int) -> Tensor:
    rank, spatial = len(pads), "DHW"[-len(pads) :]
    labels = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    return jax.lax.conv_general_dilated(x, w, [stride] * rank, pads, None, [dilation] * rank, labels, groups)


def pass_runs(c: Conv, which: str, *arrays: Tensor) -> list[Callable[[], object]]:
    def forward(x: Tensor, w: Tensor) -> Tensor:
        return convolve(x, w, c.stride, c.pads, c.dilation, c.groups)

    def one_pass(x: Tensor, w: Tensor, dy: Tensor) -> Tensor:
        return forward(x, w) if which == "forward" else jax.vjp(forward, x, w)[1](dy)[which == "filter"]

    arguments = [jnp.asarray(array) for array in arrays]
    compiled = jax.jit(one_pass).lower(*arguments).compile()
    return [lambda: compiled(*arguments).block_until_ready()]


class JaxLayers(Layers):
    create, concatenate = staticmethod(np.asarray), staticmethod(jnp.concatenate)
    relu, relu6, silu = staticmethod(jax.nn.relu), staticmethod(jax.nn.relu6), staticmethod(jax.nn.silu)

    def gelu(self, x: Tensor) -> Tensor:
        return jax.nn.gelu(x, approximate=False)

    def convolve(self, x: Tensor, w: Tensor, stride: int, pad: int, groups: int) -> Tensor:
        return convolve(x, w, stride, [(pad, pad)] * (x.ndim - 2), 1, groups)

    def convolve_transposed(self, x: Tensor, w: Tensor) -> Tensor:
        return jax.lax.conv_transpose(x, jnp.flip(w, range(x.ndim - 2)), (2,) * (x.ndim - 2), "VALID")

    def normalize(self, x: Tensor, axes: Dims) -> Tensor:
        scale, shift = self.affine(x)
        return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * scale + shift

    def batch_norm(self, x: Tensor) -> Tensor:
        return self.normalize(x, tuple(range(x.ndim - 1)))

    def layer_norm(self, x: Tensor) -> Tensor:
        return self.normalize(x, (-1,))

    def max_pool(self, x: Tensor) -> Tensor:
        pads = ((0, 0), (1, 1), (1, 1), (0, 0))
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), pads)


def lower(net: Net, dims: Dims) -> tuple[Any, tuple[Any, ...]]:
    """The step of (weights, x, labels), and arguments for it."""

    def loss(weights: list[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        return -jnp.take_along_axis(jax.nn.log_softmax(net(JaxLayers(weights), x)), labels[..., None], -1).mean()

    weights: list[Tensor] = []
    logits = jax.eval_shape(lambda x: net(JaxLayers(weights), x), np.zeros(dims, "f4"))
    arguments = (weights, *batch(dims, logits.shape[:-1]))
    return jax.jit(jax.value_and_grad(loss), keep_unused=True).lower(*arguments), arguments


def export(net: Net, dims: Dims, folder: Path) -> None:
    lowered, arguments = lower(net, dims)
    (folder / "step.mlir").write_text(lowered.as_text())
    for i, array in enumerate(jax.tree.leaves(arguments)):
        np.save(folder / f"{i}.npy", array)


def prepare_step(net: Net, dims: Dims) -> tuple[Step, dict[str, float]]:
    lowered, arguments = lower(net, dims)
    start, compiled = time.perf_counter(), lowered.compile()
    figures = {"compile_ms": 1e3 * (time.perf_counter() - start)}
    figures["workspace_bytes"] = compiled.memory_analysis().temp_size_in_bytes
    arguments = jax.device_put(arguments)
    return lambda: [leaf.block_until_ready() for leaf in jax.tree.leaves(compiled(*arguments))], figures
