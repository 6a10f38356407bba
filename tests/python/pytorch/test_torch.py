"""What programs do around torch.compile(backend="atrous")."""

import copy
import logging
import sys
import threading
from importlib import import_module

import pytest
import torch
from conftest import ROOT, shell
from manual import pages_for
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def fresh(package, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="atrous", dynamic=dynamic, options=options)


def net():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.2),
        nn.Conv2d(8, 4, 1),
    )


def train(model, call, sizes):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for batch, side in sizes:
        optimizer.zero_grad()
        loss = call(torch.randn(batch, 3, side, side)).square().mean()
        loss.backward(retain_graph=True)
        loss.backward()
        optimizer.step()
    with torch.inference_mode():
        return call.eval()(torch.randn(2, 3, 9, 9)), model.state_dict()


def test_training_matches_eager_with_dropout_and_changing_sizes():
    model, sizes = net(), [(4, 10), (3, 10), (4, 13), (4, 10)]
    twin = copy.deepcopy(model)
    torch.testing.assert_close(
        train(twin, compiled(twin, strict=True), sizes), train(model, model, sizes), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 0, 1, 2)])
def test_dropout_has_eagers_mask_in_any_layout(order):
    x = torch.empty_permuted((2, 3, 4, 5), order).normal_().requires_grad_()
    results = []
    for call in (compiled(nn.Dropout(), strict=True), nn.Dropout()):
        torch.manual_seed(1)
        y = call(x)
        results.append((y, *torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_resize_takes_a_smaller_last_batch(mode):
    def grow(x):
        return F.interpolate(x, (9, 12), mode=mode)

    call = compiled(grow, strict=True)
    for shape in [(4, 2, 5, 6), (3, 2, 5, 6), (3, 2, 7, 4)]:
        x, dy = torch.randn(shape, requires_grad=True), torch.randn(*shape[:2], 9, 12)
        torch.testing.assert_close(torch.autograd.grad(call(x), x, dy), torch.autograd.grad(grow(x), x, dy))


def test_a_resize_keeps_its_tangent_and_works_under_torch_func():
    def grow(x):
        return F.interpolate(x, scale_factor=2.0, mode="bilinear").sin()

    def derivatives(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x)
            tangent = forward_ad.unpack_dual(grow(dual) + dual.mean()).tangent
        return tangent, torch.func.jvp(grow, (x,), (x,)), torch.func.grad(lambda a: grow(a).sum())(x)

    x = torch.randn(1, 2, 4, 4)
    torch.testing.assert_close(compiled(derivatives)(x), derivatives(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.vmap(torch.sinh)(x),
        lambda x: torch.func.grad(lambda a: a.sinh().sum())(x),
        lambda x: torch.func.jvp(torch.sinh, (x,), (x,)),
        lambda x: torch.func.jvp(torch.sin, (x.sinh(),), (x,)),
    ],
    ids=["vmap", "grad", "jvp", "before a jvp"],
)
def test_a_trace_that_fails_inside_a_transform_runs_eagerly(monkeypatch, function):
    def fail(_):
        raise RuntimeError("no trace")

    monkeypatch.setitem(import_module("atrous.torch.decompose").DECOMPOSITIONS, torch.ops.aten.sinh.default, fail)
    x = torch.randn(3, 4)
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0)
    assert torch._C._autograd._saved_tensors_hooks_is_enabled()


def test_a_batch_norm_of_a_transposed_tensor_is_contiguous():
    norm, x = nn.BatchNorm1d(6), torch.randn(4, 10, 6).mT
    for training in (True, False):
        torch.testing.assert_close(compiled(norm.train(training), strict=True)(x), norm(x), check_stride=True)


def test_autocast():
    model, x = net().eval(), torch.randn(2, 3, 12, 12)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(model, strict=True)(x), model(x), rtol=0.02, atol=0.02)


def test_a_constant_channel_normalizes_to_zero():
    x = torch.full((4, 3, 16, 16), 127.3).contiguous(memory_format=torch.channels_last)
    assert not compiled(nn.BatchNorm2d(3))(x).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_logarithm_of_a_power_is_whole(dtype):
    twos, tens = torch.arange(-140, 128, dtype=dtype), torch.arange(-37, 39, dtype=dtype)
    edges = torch.tensor([0, -1, torch.inf, torch.nan, 0.7, 1.001, 3e38], dtype=dtype)
    logs = compiled(lambda a, b, c: (a.log2(), b.log10(), c.log2(), c.log10()), strict=True)
    results = logs((2 ** twos.double()).to(dtype), (10 ** tens.double()).to(dtype), edges)
    torch.testing.assert_close(results[:2], (twos, tens), rtol=0, atol=0)
    torch.testing.assert_close(results[2:], (edges.log2(), edges.log10()), equal_nan=True)


@pytest.mark.parametrize("scale", [1.05, 2.05])
def test_a_scale_that_only_some_of_eagers_kernels_obey(scale):
    def grow(x):
        return F.interpolate(x, scale_factor=scale)

    for shape in [(1, 2, 10), (1, 2, 10, 10)]:
        x = torch.randn(shape, requires_grad=True)
        ours, theirs = compiled(grow, dynamic=False)(x), grow(x)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, x, theirs), torch.autograd.grad(theirs, x, theirs))


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_updates_in_place(foreach):
    def run(wrap):
        weights = [torch.ones(3, 2).T.requires_grad_(), torch.ones(4, requires_grad=True)]
        optimizer = torch.optim.AdamW(weights, 0.1, foreach=foreach)
        step, addresses = wrap(optimizer.step), [w.data_ptr() for w in weights]
        for i in range(3):
            for w in weights:
                w.grad = w.detach().cos() * i
            step()
        assert addresses == [w.data_ptr() for w in weights]
        return weights

    torch.testing.assert_close(run(lambda step: compiled(step, strict=True)), run(lambda step: step))


@torch.library.custom_op("test::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.view(-1).mul_(2)


def with_foreign_ops(x, w, state):
    y = F.conv2d(x, w).contiguous()
    before = state + 1
    double_in_place(state)
    spectrum = torch.fft.rfft(y).abs()
    return F.conv2d(spectrum, w) * before, y.flatten(1)[:, 1:], torch.linalg.svdvals(y), state * 3


def test_the_graph_is_cut_around_what_atrous_does_not_take(caplog):
    def run(function):
        torch.manual_seed(0)
        x, w, state = torch.randn(2, 3, 8, 8), torch.randn(3, 3, 2, 2, requires_grad=True), torch.ones(1)
        results = function(x, w, state)
        return results, torch.autograd.grad(sum(r.sum() for r in results), w), state

    with caplog.at_level(logging.WARNING, "atrous"):
        torch.testing.assert_close(
            run(compiled(with_foreign_ops, log=True)), run(with_foreign_ops), rtol=1e-4, atol=1e-4
        )
    line = with_foreign_ops.__code__.co_firstlineno + 4
    assert f"{__file__}:{line}: atrous leaves _fft_r2c" in caplog.text
    assert "complex64" in caplog.text
    assert "convolution" not in caplog.text


def test_strict_refuses_what_would_be_left():
    with pytest.raises(import_module("atrous").UnsupportedError, match=r"test_torch.py:\d+: atrous leaves _linalg_svd"):
        compiled(lambda x: torch.linalg.svdvals(x), strict=True)(torch.eye(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"exatc": True}, "'exatc'.*exact"), ({"cpu": "z80"}, "unknown CPU"), ({"cache_mib": "1G"}, "number of MiB")],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(1))


def test_exact_reaches_the_library():
    x, w = torch.randint(-9, 9, (4, 64, 24, 24)).float(), torch.randint(-9, 9, (64, 64, 3, 3)).float()
    assert torch.equal(compiled(lambda x: F.conv2d(x, w), exact=True)(x), F.conv2d(x.double(), w.double()).float())


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (lambda x, i: F.cross_entropy(x, i), 3, IndexError),
        (lambda x, i: F.embedding(i, x), -1, IndexError),
        (lambda x, i: x[i], -3, IndexError),
        (lambda x, i: x.long() // i[:, None], 0, RuntimeError),
        (lambda x, i: F.binary_cross_entropy(x * i[:, None], x), 2, RuntimeError),
    ],
)
def test_eagers_errors_are_raised_and_nothing_is_updated(function, bad, error):
    call, x, total = (
        compiled(lambda x, i, total: total.add_(function(x, i).sum()), strict=True),
        torch.ones(2, 3),
        torch.zeros(()),
    )
    good = call(x, torch.tensor([1, 1]), total).clone()
    with pytest.raises(error):
        call(x, torch.tensor([1, bad]), total)
    assert total == good


def test_results_are_ordinary_tensors():
    x = torch.arange(6.0).view(2, 3)
    doubled, row, view = compiled(lambda x: (y := x * 2, y[1], x.T))(x)
    row += 1
    assert doubled.tolist() == [[0, 2, 4], [7, 9, 11]]
    assert view.data_ptr() == x.data_ptr()
    assert doubled.resize_(1000).shape == (1000,)


def test_threads_share_a_model_and_get_the_same_bits():
    call, x, results = compiled(net().eval()), torch.randn(8, 3, 64, 64), []

    def run(threads):
        torch.set_num_threads(threads)
        with torch.no_grad():
            results.extend(call(x) for _ in range(5))

    before = torch.get_num_threads()
    run(1)
    workers = [threading.Thread(target=run, args=[count]) for count in (2, 3)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    torch.set_num_threads(before)
    assert len(results) == 15
    assert all(torch.equal(result, results[0]) for result in results)


def test_ever_new_sizes_hold_few_programs_and_are_compiled_when_they_return(monkeypatch):
    graph, compiles = import_module("atrous.torch.graph"), []
    write = graph.CompiledGraph._write_plan
    monkeypatch.setattr(
        graph.CompiledGraph, "_write_plan", lambda self, specs: compiles.append(self) or write(self, specs)
    )
    call = compiled(lambda x: x.sum(0) / x.shape[0], dynamic=True)
    for repeats, expected in ((1, graph.PROMPT_PLANS), (graph.CALLS_BEFORE_A_PLAN, 30)):
        for size in range(2, 32):
            assert all(call(torch.ones(size)) == 1 for _ in range(repeats))
        assert len(compiles) == expected
    assert len(compiles[0]._plans) == graph.MOST_PLANS


def test_the_cache_is_on_and_limited(tmp_path):
    folder = tmp_path / "atrous/programs"
    compiled(lambda x: x + 1)(torch.ones(2))
    (entry,) = folder.iterdir()
    compiled(lambda x: x + 2, cache=False)(torch.ones(2))
    assert list(folder.iterdir()) == [entry]
    compiled(lambda x: x + 3, cache_mib=1.5 * entry.stat().st_size / 2**20)(torch.ones(2))
    (newer,) = folder.iterdir()
    assert newer != entry


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "atrous").write_text("a file, where the folder would be")
    assert compiled(lambda x: x + 1, strict=True)(torch.ones(())) == 2


def test_two_processes_train_as_one_does(package):
    launch = (
        f"{sys.executable} -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    )
    output = shell(
        f"{launch} --local-addr 127.0.0.1 '{ROOT}/tests/python/pytorch/data_parallel.py'",
        PYTHONPATH=package,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert output.count("agrees") == 2


def test_a_profile_names_layers_and_lines_in_both_passes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({'a "é"': nn.Conv2d(4, 4, 3)})

        def forward(self, x):
            return self.parts['a "é"'](torch.fft.fft(x).real).cumsum(1)

    model, x = compiled(Model()), torch.randn(2, 4, 8, 8, requires_grad=True)
    with import_module("atrous").Profile() as profile:
        model(x).sum().backward()
    place = f'in parts.a "é"  at {__file__}:{Model.forward.__code__.co_firstlineno + 1}'
    assert [line.endswith(place) for line in profile.kernels().splitlines() if "convolution of" in line] == [True] * 3
    assert "in cumsum  at" in profile.kernels()
    assert "left to the framework" in str(profile).splitlines()[0]


@pytest.mark.parametrize("page", pages_for("torch"))
def test_the_manual(run_page, page):
    run_page(page, "torch")
