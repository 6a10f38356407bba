"""Each lowering of the PyTorch back end against eager PyTorch: values, gradients, types and strides.

Cases are compiled many to a graph, in f64 and strictly, so none is left to PyTorch."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.usefixtures("package")

GRID_PADDINGS = ("zeros", "border", "reflection")
INDEX = torch.tensor([2, 0, 3, 2])
LABELS = torch.tensor([[[0, 3, -100, 1, 2, 2]] * 5] * 2)
FILTER = torch.linspace(-1, 1, 4 * 2 * 27, dtype=torch.float64).sin().view(4, 2, 3, 3, 3)

# x and y are [2, 4, 5, 6], and y is channels-last.
CASES = {
    "convolutions": lambda x, y: [
        F.conv2d(x, y[..., :3, :2], y[:, 0, 0, 0], (2, 1), (1, 2), (1, 2)),
        F.conv2d(y, x.view(8, 1, 5, 6)[..., :3, :3], padding="same", groups=4),
        F.conv1d(x[:, :, 0], y[:, :2, 0, :3], stride=2, padding=3, groups=2),
        F.conv3d(x.view(1, 2, 4, 5, 6), FILTER * y[0, 0, 0, 0], padding=1),
        F.conv_transpose2d(x, y.transpose(0, 1)[..., :3, :3], None, 2, 1, 1, groups=2),
        F.conv_transpose1d(x[:, :, 0], y[0, :, :2, :2], dilation=3, output_padding=2),
        F.conv_transpose3d(x.view(1, 4, 2, 5, 6), FILTER, stride=(1, 2, 3)),
    ],
    "products": lambda x, y: [
        x @ y.mT,
        F.linear(x, y[0, 0], y[1, 1, :, 0]),
        torch.baddbmm(x[0, :, :, :5], x[0], y[1].mT, beta=0.5, alpha=2),
        x[0, 0] @ y[0, 0, 0],
        F.scaled_dot_product_attention(x, x * 2, x.sin(), is_causal=True),
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], (y[..., :5] > 0.5).contiguous(), enable_gqa=True),
    ],
    "norms": lambda x, y: [
        F.batch_norm(y + 1e4, x[0, :, 0, 0].detach().clone(), x.new_ones(4), x[0, :, 0, 1], x[0, :, 0, 2], True),
        F.batch_norm(x, x.new_zeros(4), x.new_ones(4), y[0, :, 0, 0]),
        F.layer_norm(y, [5, 6], x[0, 0], x[0, 1]),
        F.group_norm(y, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
        F.instance_norm(y, weight=x[0, :, 0, 0]),
        F.normalize(x),
        y.std((0, 2)),
        torch._weight_norm(x, y[:, :1, :1, :1].contiguous()),
    ],
    "pooling": lambda x, y: [
        F.max_pool2d(y.relu(), 3, 2, 1, return_indices=True),
        F.max_pool2d(x, 2, 1, 1, 2, ceil_mode=True),
        F.max_pool2d(y, 5, 1, 2),
        F.max_pool2d(y.relu(), (5, 4), (2, 1), 2, return_indices=True),
        F.max_pool3d(x, 2),
        F.avg_pool2d(y, 2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(y, (3, 4)),
        F.adaptive_avg_pool2d(y, 1),
        F.adaptive_max_pool2d(x, (2, 4), return_indices=True),
        F.adaptive_max_pool2d(x, (1, 3), return_indices=True),
        F.adaptive_max_pool2d(y, 1),
        F.adaptive_max_pool1d(x[0].relu(), 1, return_indices=True),
        F.max_pool2d(x.where(x < x.mean() + x.std(), torch.nan), (5, 6), return_indices=True)[1],
        F.adaptive_max_pool2d(x.where(x < x.mean() + x.std(), torch.nan), (2, 4), return_indices=True)[1],
        F.adaptive_avg_pool2d(y.where(x < x.mean() + x.std(), torch.inf), (3, 4)).isinf(),
    ],
    "resampling": lambda x, y: [
        F.interpolate(y, scale_factor=2),
        F.interpolate(x, (3, 11), mode="nearest-exact"),
        F.interpolate(y, scale_factor=1.7, mode="bilinear"),
        F.interpolate(y, (2, 4), mode="bilinear"),
        F.interpolate(x, (40, 3), mode="bilinear", align_corners=True),
        F.interpolate(x, (7, 4), mode="bicubic"),
        F.interpolate(x[0], 13, mode="linear"),
        F.pixel_shuffle(y, 2),
    ],
    "grids": lambda x, y: [
        F.grid_sample(x.view(1, 8, 5, 6), y[:1, ..., 2:4] * 2, *method)
        for method in itertools.product(("bilinear", "nearest", "bicubic"), GRID_PADDINGS, (False, True))
    ],
    "grids in volumes": lambda x, y: [
        F.grid_sample(x.view(2, 2, 2, 5, 6), y.reshape(2, 4, 5, 2, 3) * 2, *method)
        for method in itertools.product(("bilinear", "nearest"), GRID_PADDINGS, (False, True))
    ],
    "padding": lambda x, y: [
        F.pad(y, (2, 1, 0, 3), "reflect"),
        F.pad(x, (-2, 5, 4, -1), "reflect"),
        F.pad(x, (2, -1, 1, 3), "replicate"),
        F.pad(x, (-3, 9, 0, 0, 1, 2), "replicate"),
        F.pad(y, (1, -2, 3, 0), value=2),
        F.pad(y, (6, 1, 0, 2), "circular"),
        F.pad(x, (-1, 1, 2, 2), "circular"),
        F.pad(x[:, :, :1, :1].expand(2, 4, 5, 1), (2, 2, 1, 1), "replicate"),
    ],
    "movement": lambda x, y: [
        torch.cat([x, y[:, 1:]], 1),
        torch.stack([x, y], -1),
        y.reshape(2, 2, 2, 30).transpose(1, 2).reshape(8, 5, 6) + 1,
        y.flip(1, 3),
        x.roll((1, -2), (0, 2)),
        y[:, 1::2, -1].repeat(2, 1, 2),
        x.sum(1, keepdim=True).expand(-1, 3, -1, -1),
        [part * 2 for part in y.chunk(3, 2)],
        (x * 2).unbind(1),
        x.tril(),
        x.diagonal(1, 2, 3) * 2,
        y.unfold(3, 3, 2) * 2,
    ],
    "indexing": lambda x, y: [
        y[:, INDEX, :, INDEX - 4],
        x[:, :, INDEX[:, None], INDEX],
        y.index_select(2, INDEX),
        F.embedding(INDEX, x[0, 0], padding_idx=2),
        y.gather(2, LABELS.clamp(0)[None, :, :3]),
        x.scatter_add(2, LABELS.clamp(0)[None], y[:1, :2]),
        x.scatter_add(1, y.argmax(1, keepdim=True), y[:, 2:3]),
        x.index_put((INDEX % 2,), y[0], accumulate=True),
        y.sort(1, descending=True),
        x.topk(2, 2),
        y.max(1),
        x.cumsum(2),
    ],
    "losses": lambda x, y: [
        F.cross_entropy(y, LABELS, x[0, :, 0, 0].detach().abs()),
        F.cross_entropy(x[:, :, 0, 0], INDEX[:2], label_smoothing=0.1, reduction="none"),
        F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid()),
        F.binary_cross_entropy_with_logits(x, y.detach()),
        F.mse_loss(x, y) + F.l1_loss(x, y) + F.smooth_l1_loss(x, y) + F.huber_loss(x, y),
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    ],
    "elementwise": lambda x, y: [
        [f(y) for f in (F.gelu, F.silu, F.hardswish, F.hardsigmoid, F.relu6, F.elu, F.mish, F.softplus, F.leaky_relu)],
        F.gelu(x * 6 - 3, approximate="tanh"),
        [f(x) for f in (torch.sinh, torch.cosh, torch.asinh, torch.atan, torch.sign, torch.trunc)],
        [f(x.tanh()) for f in (torch.asin, torch.acos, torch.atanh)],
        [
            x % y,
            torch.hypot(x, y),
            x.copysign(x - 1),
            x.lerp(y, 0.7),
            x.abs() ** 0.5,
            (x * 9).detach() // x.detach().cos(),
        ],
        [(x * 9).long() // -2, (x * 9).int() % -4, (x * 99).to(torch.uint8) + 200, x.float() * y[0, 0, 0, 0]],
        [(x > 0).sum(1), (x > y).any(2), INDEX > 1.5, torch.where(x > 0, y, 0.5)],
    ],
}


def outcome(function):
    torch.manual_seed(0)
    x, y = (torch.randn(2, 4, 5, 6, dtype=torch.float64) for _ in range(2))
    y = y.contiguous(memory_format=torch.channels_last)
    results = tree_leaves(function(x.requires_grad_(), y.requires_grad_()))
    smooth = [result for result in results if result.requires_grad]
    return results, torch.autograd.grad(smooth, (x, y), [torch.randn(r.shape, dtype=r.dtype) for r in smooth])


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("name", CASES)
def test_lowerings_match_eager(name):
    compiled = torch.compile(CASES[name], backend="atrous", fullgraph=True, options={"strict": True, "cache": False})
    (results, gradients), (expected, expected_gradients) = outcome(compiled), outcome(CASES[name])
    torch.testing.assert_close(results, expected)
    torch.testing.assert_close(gradients, expected_gradients)
    assert list(map(long_strides, results)) == list(map(long_strides, expected))


def test_the_gradient_of_an_uneven_nearest_interpolation_counts_exactly():
    def enlarge(x):
        return F.interpolate(x, (27, 50)).sum()

    x = torch.zeros(1, 2, 4, 7, requires_grad=True)
    compiled = torch.compile(enlarge, backend="atrous", fullgraph=True, options={"strict": True, "cache": False})
    assert torch.equal(torch.autograd.grad(compiled(x), x)[0], torch.autograd.grad(enlarge(x), x)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_mish_keeps_its_digits_in_both_tails(dtype):
    ends = torch.tensor([-1e30, -80, 24.9, 25.1, 45, 89, 710, 1e30])
    x = torch.cat([ends, torch.linspace(-30, 30, 241)]).to(dtype).requires_grad_()
    exact = x.detach().double().requires_grad_()
    y = torch.compile(F.mish, backend="atrous", options={"strict": True, "cache": False})(x)
    (y.sum() + F.mish(exact).sum()).backward()
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(y.double(), F.mish(exact), rtol=4 * eps, atol=0)
    torch.testing.assert_close(x.grad.double(), exact.grad, rtol=8 * eps, atol=32 * eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("down_columns", [False, True])
def test_a_variance_owes_nothing_to_the_rounding_of_its_mean(dtype, down_columns):
    levels = torch.tensor([127.3, 0.1, 1e6 + 0.3, 1 / 3, 3.3, 1e6, 1, 1], dtype=dtype)
    x = levels[:, None].repeat(1, 3000)
    x[-3, ::3] += 1
    x[-2:, 7] = torch.tensor([torch.inf, torch.nan])
    x, axis = (x.T.contiguous(), 0) if down_columns else (x, 1)
    compiled = torch.compile(torch.std_mean, backend="atrous", dynamic=False, options={"strict": True, "cache": False})
    std, mean = compiled(x, axis)
    assert not std[:-3].any()
    assert torch.equal(mean[:-3], levels[:-3])
    torch.testing.assert_close(std[-3:], x.double().std(axis)[-3:].to(dtype), rtol=1e-3, atol=0, equal_nan=True)


def test_rrelu_in_eval_mode_is_taken_with_its_gradient():
    x = torch.linspace(-2, 2, 9, requires_grad=True)
    y = torch.compile(F.rrelu, backend="atrous", options={"strict": True, "cache": False})(x)
    torch.testing.assert_close(
        (y, torch.autograd.grad(y.sum(), x)), (F.rrelu(x), torch.autograd.grad(F.rrelu(x).sum(), x))
    )


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(1, 8, 5, 3), (1, 2, 3, 1, 5)])
def test_a_grid_on_the_edges_or_not_finite_samples_as_eager_does(mode, shape):
    def sample(x, grid):
        return F.grid_sample(x, grid, mode, align_corners=True)

    def outcome_of(function):
        y = function(x, grid)
        return y, torch.autograd.grad(y.sum(), (x, grid))

    places = torch.tensor([-1e20, -1.5, -1.25, -1, -0.25, 0, 0.5, 1, 1.25, 2, torch.inf, torch.nan])
    grid = torch.cartesian_prod(*[places] * (len(shape) - 2)).view(1, *[len(places)] * (len(shape) - 2), -1)
    x = torch.arange(1.0, 1 + math.prod(shape)).view(shape).requires_grad_()
    grid.requires_grad_()
    compiled = torch.compile(sample, backend="atrous", dynamic=False, options={"strict": True, "cache": False})
    torch.testing.assert_close(outcome_of(compiled), outcome_of(sample), equal_nan=True)
