"""Networks written once and run by JAX or by PyTorch, so that both do the same training step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conv import Dims

CLASSES = 10
Tensor = Any  # channels-last, in either framework
Net = Callable[["Layers", Tensor], Tensor]
Step = Callable[[], list[Tensor]]  # returns the loss and every weight's gradient


class Layers:
    """Hands out `weights` in the order that a net asks for them, and creates those that do not exist yet."""

    # A framework's subclass gives these.
    create: Any
    concatenate: Any
    convolve: Any
    convolve_transposed: Any
    batch_norm: Any
    layer_norm: Any
    max_pool: Any
    relu: Any
    relu6: Any
    silu: Any
    gelu: Any

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, self.used = weights, 0

    def weight(self, dims: Dims, mean: float, deviation: float) -> Tensor:
        if self.used == len(self.weights):
            values = np.random.default_rng(self.used).normal(mean, deviation, dims)
            self.weights.append(self.create(values.astype("f4")))
        self.used += 1
        return self.weights[self.used - 1]

    def affine(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.weight(x.shape[-1:], 1, 0.1), self.weight(x.shape[-1:], 0, 0.1)

    def conv(self, x: Tensor, out: int, kernel: int, stride: int = 1, groups: int = 1) -> Tensor:
        dims = (kernel,) * (x.ndim - 2) + (x.shape[-1] // groups, out)
        w = self.weight(dims, 0, math.prod(dims[:-1]) ** -0.5)
        return self.convolve(x, w, stride, 0 if kernel == stride else (kernel - 1) // 2, groups)

    def upsample(self, x: Tensor, out: int) -> Tensor:
        dims = (2,) * (x.ndim - 2) + (x.shape[-1], out)
        return self.convolve_transposed(x, self.weight(dims, 0, x.shape[-1] ** -0.5))

    def classify(self, x: Tensor) -> Tensor:
        pooled = x.reshape(x.shape[0], -1, x.shape[-1]).mean(1)
        return pooled @ self.weight((x.shape[-1], CLASSES), 0, x.shape[-1] ** -0.5) + self.weight((CLASSES,), 0, 0.1)


def resnet18(n: Layers, x: Tensor, repeats: int = 1) -> Tensor:
    x = n.max_pool(n.relu(n.batch_norm(n.conv(x, 64, 7, 2))))
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        for _ in range(repeats if stride == 1 else 1):
            y = n.batch_norm(n.conv(n.relu(n.batch_norm(n.conv(x, width, 3, stride))), width, 3))
            x = n.relu(y + (x if stride == 1 else n.batch_norm(n.conv(x, width, 1, stride))))
    return n.classify(x)


def mobilenet_v2(n: Layers, x: Tensor) -> Tensor:
    x = n.relu6(n.batch_norm(n.conv(x, 32, 3, 2)))
    stages = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
    for expansion, width, blocks, stride in stages:
        for block in range(blocks):
            wide = x.shape[-1] * expansion
            y = n.relu6(n.batch_norm(n.conv(x, wide, 1))) if expansion > 1 else x
            y = n.relu6(n.batch_norm(n.conv(y, wide, 3, 1 if block else stride, groups=wide)))
            y = n.batch_norm(n.conv(y, width, 1))
            x = x + y if block else y
    return n.classify(n.relu6(n.batch_norm(n.conv(x, 1280, 1))))


def convnext_atto(n: Layers, x: Tensor) -> Tensor:
    for width, blocks, patch in ((40, 2, 4), (80, 2, 2), (160, 6, 2), (320, 2, 2)):
        x = n.layer_norm(n.conv(x, width, patch, patch))
        for _ in range(blocks):
            y = n.layer_norm(n.conv(x, width, 7, groups=width))
            x = x + n.conv(n.gelu(n.conv(y, 4 * width, 1)), width, 1)
    return n.classify(x)


def unet(n: Layers, x: Tensor, widths: Dims = (16, 32, 64)) -> Tensor:
    def block(x: Tensor, width: int) -> Tensor:
        return n.silu(n.batch_norm(n.conv(n.silu(n.batch_norm(n.conv(x, width, 3))), width, 3)))

    skips = []
    for width in widths[:-1]:
        skips.append(block(x, width))
        x = n.conv(skips[-1], width, 2, 2)
    x = block(x, widths[-1])
    for skip in reversed(skips):
        x = block(n.concatenate((skip, n.upsample(x, skip.shape[-1])), -1), skip.shape[-1])
    return n.conv(x, CLASSES, 1)


# Each with the shape of its input.
NETS: dict[str, tuple[Net, Dims]] = {
    "resnet18": (resnet18, (8, 224, 224, 3)),
    "mobilenet-v2": (mobilenet_v2, (8, 224, 224, 3)),
    "convnext-atto": (convnext_atto, (8, 224, 224, 3)),
    "unet3d": (unet, (1, 48, 48, 48, 1)),
}

# Over ten times the ops of resnet18. The first repeats its kernels. The second is 11 nets, with hardly two alike.
TENFOLD: dict[str, tuple[Net, Dims]] = {
    "resnet18-deep": (lambda n, x: resnet18(n, x, repeats=21), (8, 224, 224, 3)),
    "resnet18-wide": (lambda n, x: sum(resnet18(n, x[:, : 96 + 32 * i]) for i in range(11)), (8, 416, 224, 3)),
}


def batch(dims: Dims, label_dims: Dims) -> tuple[Tensor, Tensor]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(dims, np.float32), rng.integers(0, CLASSES, label_dims, np.int32)
