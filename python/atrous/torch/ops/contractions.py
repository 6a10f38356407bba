"""Convolutions, matrix products and attention."""

import math
from dataclasses import dataclass
from typing import Any

from ..hlo import Dims, braces
from ..tensor import Tensor, emit, merged, positions, where, working_type
from .elementwise import exp, log
from .table import Call, aten, each, lowers, only_if

# ---- Convolutions ----


@dataclass(frozen=True)
class Layer:
    """A forward convolution from x to y. A transposed layer is its input gradient, with the same filter."""

    x: Dims
    w: Dims
    y: Dims
    attributes: str

    def run(self, op: str, a: Tensor, b: Tensor) -> Tensor:
        spatial = range(2, a.rank)
        image, filter = (0, *spatial, 1), (*spatial, 1, 0)
        shape, orders = {
            "conv": (self.y, (image, filter, image)),
            "conv-backprop-input": (self.x, (filter, image, image)),
            "conv-backprop-filter": (self.w, (image, image, filter)),
        }[op]
        return emit(
            a.hlo,
            a.dtype,
            shape,
            orders[2],
            op,
            [a.arranged(orders[0]).name, b.arranged(orders[1]).name],
            self.attributes,
        )


def _layer(
    x: Tensor, w: Tensor, y: Dims, strides: Any, pads: Any, dilations: Any, transposed: bool, extras: Any, groups: int
) -> Layer:
    only_if(
        x.dtype.is_floating_point and x.dtype == w.dtype and 3 <= x.rank == w.rank <= 5,
        "it is not a convolution of floats",
    )
    only_if(0 not in x.shape + w.shape + y, "it is empty")
    strides, pads, dilations, extras = (
        each(values, x.rank - 2) for values in (strides, pads, dilations, extras if transposed else 0)
    )
    padding = "x".join(f"{pad}_{pad - extra}" for pad, extra in zip(pads, extras, strict=True))
    attributes = f"strides={braces(strides)}, dilations={braces(dilations)}, padding={padding}, groups={groups}"
    return Layer(y, w.shape, x.shape, attributes) if transposed else Layer(x.shape, w.shape, y, attributes)


@lowers(aten.convolution.default)
def _convolution(c: Call, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    layer, transposed = _layer(x, w, c.shape, *geometry), geometry[3]
    y = layer.run("conv-backprop-input", w, x) if transposed else layer.run("conv", x, w)
    return y if bias is None else y.widen() + bias.to(working_type(y.dtype)).along(1, y.rank)


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    c: Call, dy: Tensor, x: Tensor, w: Tensor, bias_shape: Any, *rest: Any
) -> list[Tensor | None]:
    *geometry, wanted = rest
    layer = _layer(x, w, dy.shape, *geometry)
    if geometry[3]:
        dx, dw = layer.run("conv", dy, w), layer.run("conv-backprop-filter", dy, x)
    else:
        dx, dw = layer.run("conv-backprop-input", w, dy), layer.run("conv-backprop-filter", x, dy)
    dw = dw.arranged(merged(w.order, dw.order))  # as the filter lies, which it meets again in a weight norm
    bias = dy.widen().sum([0, *range(2, dy.rank)]).reshape([dy.shape[1]])
    return [gradient if is_wanted else None for gradient, is_wanted in zip((dx, dw, bias), wanted, strict=True)]


# ---- Matrix products ----


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Over the last two axes. The result of 16-bit floats is in f32."""
    batch, rows, columns = range(a.rank - 2), a.rank - 2, a.rank - 1
    a, b = a.storing(range(a.rank)), b.storing(range(b.rank))
    attributes = (
        f"lhs_batch_dims={braces(a.places(batch))}, lhs_contracting_dims={braces(a.places([columns]))}, "
        f"rhs_batch_dims={braces(b.places(batch))}, rhs_contracting_dims={braces(b.places([rows]))}"
    )
    return emit(
        a.hlo, working_type(a.dtype), (*a.shape[:-1], b.shape[-1]), range(a.rank), "dot", [a.name, b.name], attributes
    )


def _plus(product: Tensor, x: Tensor, beta: float, alpha: float) -> Tensor:
    """With a beta of 0, x is not read, even for a NaN."""
    return product * alpha + x.to(product.dtype) * beta if beta else product * alpha


def _column(x: Tensor) -> Tensor:
    return x.reshape([*x.shape, 1])


lowers(aten.mm.default, aten.bmm.default)(lambda c, a, b: matmul(a, b))
lowers(aten.mv)(lambda c, a, b: matmul(a, _column(b)).reshape(c.shape))
lowers(aten.dot, aten.vdot)(lambda c, a, b: matmul(_column(a).move(0, 1), _column(b)).reshape(()))
lowers(aten.addmm.default, aten.baddbmm.default)(
    lambda c, x, a, b, *, beta=1, alpha=1: _plus(matmul(a, b), x, beta, alpha)
)
lowers(aten.addbmm)(
    lambda c, x, a, b, *, beta=1, alpha=1: _plus(matmul(a, b).sum([0]).reshape(c.shape), x, beta, alpha)
)


# ---- Attention ----

MOST_SCORES = 2**24  # beyond this PyTorch's kernel catches up, since it never holds them all


def _transposed(x: Tensor) -> Tensor:
    return x.move(3, 2)


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Several query heads may share one of keys and values."""
    batch, groups, *rest = x.shape
    return (
        x.reshape([batch, groups, 1, *rest])
        .expand([batch, groups, heads // groups, *rest])
        .reshape([batch, heads, *rest])
    )


def _scores(q: Tensor, k: Tensor, dropout: float, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    only_if(not dropout and q.shape[0] == k.shape[0], "it has dropout, or broadcasts its batch")
    only_if(0 < math.prod(q.shape[:3]) * k.shape[2] <= MOST_SCORES, "its scores would take too much memory")
    scores = matmul(q, _transposed(_for_each_head(k, q.shape[1]))) * scale
    if mask is not None:
        scores = scores + mask.to(scores.dtype)
    return where(positions(scores, 3) <= positions(scores, 2), scores, -math.inf) if is_causal else scores


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def _attention(
    c: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    """A row that is masked whole gives zeros."""
    scores = _scores(q, k, dropout, is_causal, attn_mask, q.shape[3] ** -0.5 if scale is None else scale)
    top = scores.reduce("maximum", [3])
    top = where(top.compare("EQ", -math.inf), 0, top)
    powers = exp(scores - top)
    total = powers.sum([3])
    total = where(total.compare("EQ", 0), 1, total)
    return [
        matmul(powers.to(v.dtype), _for_each_head(v, q.shape[1])) * (1 / total),
        (top + log(total)).reshape(q.shape[:3]),
    ]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention_backward(
    c: Call,
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    log_total: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    def of_shared(x: Tensor, gradient: Tensor) -> Tensor:
        return gradient.reshape([*x.shape[:2], heads // x.shape[1], *x.shape[2:]]).sum([2]).reshape(x.shape)

    heads, scale = q.shape[1], q.shape[3] ** -0.5 if scale is None else scale
    weights = exp(_scores(q, k, dropout, is_causal, attn_mask, scale) - _column(log_total))
    slopes = matmul(dy, _transposed(_for_each_head(v, heads))) - (dy.widen() * y.widen()).sum([3])
    scores = (weights * slopes * scale).to(q.dtype)
    dk, dv = matmul(_transposed(scores), q), matmul(_transposed(weights.to(q.dtype)), dy)
    return [matmul(scores, _for_each_head(k, heads)), of_shared(k, dk), of_shared(v, dv)]
