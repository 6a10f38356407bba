"""Layers and training steps in PyTorch."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from conv import Conv, Dims
from nets import Layers, Net, Step, Tensor, batch


def pass_runs(c: Conv, which: str, x: Tensor, w: Tensor, dy: Tensor) -> list[Callable[[], object]]:
    """One for each memory format. Uneven padding is applied beforehand, untimed."""
    x = np.pad(x, ((0, 0), *((0, high - low) for low, high in c.pads), (0, 0)))
    last = [torch.from_numpy(a).movedim(-1, 1) for a in (x, np.ascontiguousarray(np.moveaxis(w, -1, 0)), dy)]
    rest = ([c.stride] * c.rank, [low for low, _ in c.pads], [c.dilation] * c.rank, False, [0] * c.rank, c.groups)
    wanted = [which == "input", which == "filter", False]

    def run(x: Tensor, w: Tensor, dy: Tensor) -> Callable[[], object]:
        if which == "forward":
            return functools.partial(torch.ops.aten.convolution, x, w, None, *rest)
        return functools.partial(torch.ops.aten.convolution_backward, dy, x, w, None, *rest, wanted)

    return [run(*last), run(*(t.contiguous() for t in last))]


class TorchLayers(Layers):
    """Views tensors as channels-first at each call, which is PyTorch's channels_last format: nothing is copied."""

    concatenate = staticmethod(torch.cat)
    relu, relu6 = staticmethod(functional.relu), staticmethod(functional.relu6)
    silu, gelu = staticmethod(functional.silu), staticmethod(functional.gelu)

    def create(self, values: Tensor) -> Tensor:
        """Filters are stored with the output feature outermost, as PyTorch prefers."""
        tensor = torch.from_numpy(values)
        return (tensor.movedim(-1, 0).contiguous().movedim(0, -1) if values.ndim > 2 else tensor).requires_grad_()

    def convolve(self, x: Tensor, w: Tensor, stride: int, pad: int, groups: int) -> Tensor:
        conv = (functional.conv1d, functional.conv2d, functional.conv3d)[x.ndim - 3]
        return conv(x.movedim(-1, 1), w.movedim((-1, -2), (0, 1)), None, stride, pad, 1, groups).movedim(1, -1)

    def convolve_transposed(self, x: Tensor, w: Tensor) -> Tensor:
        conv = (functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d)[x.ndim - 3]
        return conv(x.movedim(-1, 1), w.movedim((-2, -1), (0, 1)), None, 2).movedim(1, -1)

    def batch_norm(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x.movedim(-1, 1), None, None, *self.affine(x), training=True).movedim(1, -1)

    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.affine(x))

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x.movedim(-1, 1), 3, 2, 1).movedim(1, -1)


def prepare_step(net: Net, dims: Dims) -> tuple[Step, dict[str, float]]:
    weights: list[Tensor] = []
    x, labels = map(torch.from_numpy, batch(dims, net(TorchLayers(weights), torch.zeros(dims)).shape[:-1]))

    def step() -> list[Tensor]:
        logits = net(TorchLayers(weights), x)
        loss = functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1).long())
        return [loss.detach(), *torch.autograd.grad(loss, weights)]

    return step, {}
