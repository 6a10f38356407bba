"""Normalizations and losses whose decompositions would run slowly, or would lose an error that eager PyTorch raises."""

from collections.abc import Sequence
from typing import Any

import torch

from ..tensor import Tensor, apply, positions, where
from .elementwise import log
from .indexing import take, take_along
from .table import Call, aten, lowers, only_if

NONE, MEAN, SUM = range(3)  # ATen's reductions


@lowers(aten._native_batch_norm_legit_no_training)
def _batch_norm_by_running_statistics(
    c: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    means: Tensor,
    variances: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    def channels(vector: Tensor) -> Tensor:
        return vector.to(x.dtype).along(1, x.rank)

    x = x.widen()
    scale = apply("rsqrt", channels(variances) + eps)
    y = (x - channels(means)) * (scale if weight is None else scale * channels(weight))
    return [y if bias is None else y + channels(bias), *(x.like(0).expand(spec.shape) for spec in c.results[1:])]


@lowers(aten.native_batch_norm_backward)
def _batch_norm_backward(
    c: Call,
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    means: Tensor,
    variances: Tensor,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """One pass makes both sums, and a second the input's gradient."""

    def channels(vector: Tensor) -> Tensor:
        return vector.to(dy.dtype).along(1, x.rank)

    dy, axes = dy.widen(), [0, *range(2, x.rank)]
    scale = channels(scale) if training else apply("rsqrt", channels(variances) + eps)
    centred, count = x.widen() - channels(mean if training else means), x.count(axes)
    shift, spread = dy.sum(axes), (dy * centred).sum(axes) * scale
    dx = dy - shift / count - centred * (spread * scale / count) if training else dy
    dx = dx * (scale if weight is None else scale * channels(weight))
    return [dx, spread.reshape([x.shape[1]]), shift.reshape([x.shape[1]])]


@lowers(aten._weight_norm_interface_backward)
def _weight_norm_backward(c: Call, dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, axis: int) -> list[Tensor]:
    dw, v, norms = dw.widen(), v.widen(), norms.widen().reshape(g.shape)
    dg = (dw * v).sum(other for other in range(v.rank) if other != axis) / norms
    return [(dw - v * (dg / norms)) * (g.widen() / norms), dg]


def _reduced(losses: Tensor, reduction: int, count: Tensor | int) -> Tensor:
    if reduction == NONE:
        return losses
    total = losses.sum(range(losses.rank)).reshape(())
    return total / count if reduction == MEAN else total


def _labelled(x: Tensor, labels: Tensor, weight: Tensor | None, ignored: int) -> tuple[int, Tensor, Tensor, Tensor]:
    """The axis of the classes. Then, with the rank of x, which labels count, their classes and their weights."""
    axis = min(x.rank - 1, 1)
    only_if(0 not in x.shape, "it is empty")
    labels = labels.to(torch.int64).reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    counts = labels.compare("NE", ignored)
    weights = x.widen().like(1) if weight is None else take(weight.widen(), {0: labels}, 0)
    return axis, counts, labels, where(counts, weights, 0)


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def _nll_loss(c: Call, x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> list[Tensor]:
    axis, counts, labels, weights = _labelled(x, labels, weight, ignored)
    (~counts | ((labels >= 0) & (labels < x.shape[axis]))).require()
    total = _reduced(weights, SUM, 0) if reduction != NONE or x.rank == 1 else weights.like(0)
    losses = where(counts, -take_along(x, labels, axis).widen() * weights, 0)
    return [_reduced(losses, reduction, total).reshape(c.shape), total]


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _nll_loss_backward(
    c: Call, dy: Tensor, x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    axis, counts, labels, weights = _labelled(x, labels, weight, ignored)
    dy = dy.widen().reshape(labels.shape if reduction == NONE else ())
    slopes = -(dy / total.widen() if reduction == MEAN else dy) * weights
    return where(counts & positions(x, axis).compare("EQ", labels.to(torch.int32)), slopes, 0)


@lowers(aten.binary_cross_entropy)
def _binary_cross_entropy(
    c: Call, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: Any = MEAN
) -> Tensor:
    x, target = x.widen(), target.widen()
    ((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)).require()
    losses = (target - 1) * apply("maximum", apply("log-plus-one", -x), -100) - target * apply("maximum", log(x), -100)
    return _reduced(losses if weight is None else losses * weight.widen(), reduction, x.count(range(x.rank)))
