"""Frozen weights, and models exported as object files."""

import gc
import gzip
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from conftest import ROOT, call_object, shell
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def fresh(package, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def counts(monkeypatch):
    """How often the library compiles and prepares."""
    native, counts = import_module("atrous._native"), {"compile": 0, "prepare_tensors": 0}

    def counted(name, call):
        return lambda *args: counts.update({name: counts[name] + 1}) or call(*args)

    for name in counts:
        monkeypatch.setattr(native, name, counted(name, getattr(native, name)))
    return counts


def net():
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1))
    model[1].running_mean.normal_()
    return model.eval()


def frozen(model):
    return torch.compile(model, backend="atrous", options={"freezing": True, "strict": True})


def assert_agree(call, model):
    x = torch.randn(1, 3, 12, 12)
    torch.testing.assert_close(call(x), model(x), rtol=1e-4, atol=1e-5)


def test_weights_are_prepared_once_and_again_when_they_are_loaded(counts):
    model = net()
    call = frozen(model)
    for _ in range(3):
        assert_agree(call, model)
    assert counts == {"compile": 1, "prepare_tensors": 1}
    model.load_state_dict(net().state_dict())
    assert_agree(call, model)
    assert counts == {"compile": 1, "prepare_tensors": 2}


def test_modules_that_share_a_graph_keep_their_own_weights(counts):
    models = [net(), net()]
    calls = [frozen(model) for model in models]
    for i in (0, 1) * 3:
        assert_agree(calls[i], models[i])
    assert counts["prepare_tensors"] == 2
    for _ in range(3):  # a new one may get the addresses of the last
        model = net()
        assert_agree(frozen(model), model)
        del model
        gc.collect()


def test_weights_made_in_inference_mode_freeze():
    with torch.inference_mode():
        model = net()
        assert_agree(frozen(model), model)


def test_a_table_made_in_inference_mode_hides_no_write_to_the_others():
    model = net()
    with torch.inference_mode():
        model[1].running_var = torch.rand(32) + 1
    call = frozen(model)
    for _ in range(3):
        assert_agree(call, model)
        model[0].weight.mul_(2)


@pytest.mark.parametrize(
    "replace",
    [torch.utils.swap_tensors, lambda old, new: setattr(old, "data", new)],
    ids=["swapped", "assigned to .data"],
)
def test_a_weight_that_gets_other_memory_is_prepared_again(replace):
    model, others = net(), [net(), net()]
    call = frozen(model)
    for other in others:
        assert_agree(call, model)
        replace(model[0].weight, other[0].weight)
    assert_agree(call, model)


class Stream(nn.Module):
    def __init__(self, state):
        super().__init__()
        self.body, self.state = net(), state

    def forward(self, x):
        y = self.body(x) + self.state
        self.state = y.tanh()
        return y


@pytest.mark.parametrize("kind", [torch.clone, nn.Buffer])
def test_state_that_is_new_on_each_call_prepares_nothing_again(counts, kind):
    model, twin = (Stream(kind(torch.zeros(1, 32, 10, 10))) for _ in range(2))
    twin.load_state_dict(model.state_dict())
    call = frozen(model)
    for _ in range(6):
        assert_agree(call, twin)
    assert counts["prepare_tensors"] <= counts["compile"] <= 2  # the first state has another layout


def test_a_plain_attribute_is_no_weight():
    model = nn.Module()
    model.body, model.frame = net(), torch.zeros(10, 10)
    call = frozen(lambda x: model.body(x) + model.frame)
    for i in range(3):
        model.frame.numpy()[:] = i
        assert_agree(call, lambda x: model.body(x) + model.frame)


def test_without_freezing_a_hidden_write_is_seen():
    model = net()
    call = torch.compile(model, backend="atrous")
    assert_agree(call, model)
    model[0].weight.data.mul_(2)
    assert_agree(call, model)


def test_freezing_leaves_training_and_written_buffers_alone():
    model, twin = net().train(), net().train()
    twin.load_state_dict(model.state_dict())
    call = frozen(model)
    for needs_grad in (False, False, True, True):
        with torch.set_grad_enabled(needs_grad):
            assert_agree(call, twin)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shift = net(), torch.randn(32, 1, 1)

    def forward(self, image, gain, factor):
        y = self.body(image) * gain["of */ all"] + self.shift
        return {"mask": F.interpolate(y, scale_factor=factor, mode="bilinear"), "best": y.argmax(1), "none": None}


def test_an_exported_model_agrees_with_eager(prefix, tmp_path):
    model, x, gain = Segmenter().eval(), torch.randn(2, 3, 12, 12), torch.tensor(3.0)
    args = (x.contiguous(memory_format=torch.channels_last), {"of */ all": gain}, 2)
    import_module("atrous.torch").export(model, args, tmp_path / "m", cpu="x86-64-v2")
    expected = [result for result in model(*args).values() if result is not None]
    results = call_object(tmp_path, [x.numpy(), gain.numpy()], [e.numpy() for e in expected])
    for actual, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(torch.tensor(actual), wanted, rtol=1e-4, atol=1e-5, check_stride=False)
    names = re.findall(r"#define M_([A-Z_]+) (\d)\n", (tmp_path / "m.h").read_text())
    assert dict(names) == {"ARGUMENTS": "2", "ARGUMENT_IMAGE": "0", "ARGUMENT_GAIN_OF____ALL": "1"} | {
        "RESULTS": "2",
        "RESULT_MASK": "0",
        "RESULT_BEST": "1",
    }


def test_attention_is_no_random_draw(prefix, tmp_path):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    import_module("atrous.torch").export(model, x, tmp_path / "m")
    (y,) = call_object(tmp_path, [x.numpy()], [x.numpy()])
    torch.testing.assert_close(torch.tensor(y), model(x), rtol=1e-4, atol=1e-5)


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.scale = function, nn.Buffer(torch.randn(1, 4)[:, 1])

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x * m.scale,
        lambda m, x: F.one_hot(x.argmax(0), 4),
        lambda m, x: (x * 3).data.round_() + m.scale.data,
        lambda m, x: F.rrelu(x, 0.1, 0.4),
    ],
    ids=["one element with a stride", "one_hot", ".data", "rrelu in eval mode"],
)
def test_odd_models_are_exported(prefix, tmp_path, function):
    model, x = Forward(function), torch.randn(4, 5)
    import_module("atrous.torch").export(model, x, tmp_path / "m")
    (y,) = call_object(tmp_path, [x.numpy()], [model(x).numpy()])
    torch.testing.assert_close(torch.tensor(y), model(x))


class Median(nn.Module):
    def forward(self, x):
        return x.relu().median()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Median(), rf"test_serving.py:{Median.forward.__code__.co_firstlineno + 1}.*cannot export median"),
        (nn.Dropout(), "random numbers"),
        (nn.BatchNorm2d(3), "running_mean: is the model in eval mode"),
        (nn.ReLU(inplace=True), "a write to the argument input"),
        (Forward(lambda m, x: setattr(m.scale, "data", m.scale * 2) or x * m.scale), "assignment to a tensor's .data"),
        (Forward(lambda m, x: x * m.scale.data.clamp_(0, 1)), "a write to scale"),
        (Forward(lambda m, x: x * m.scale.item()), "cannot export item"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, model, message):
    with pytest.raises(import_module("atrous").UnsupportedError, match=message):
        import_module("atrous.torch").export(model, torch.randn(2, 3, 4, 4), tmp_path / "m")
    assert not list(tmp_path.glob("m.*"))


def test_the_example_learns_and_ships_to_arm(package, arm_runtime, tmp_path):
    # After one epoch, a change in the weights' last bits moves even eager PyTorch's accuracy by over ten points.
    train = f"{sys.executable} '{ROOT}/examples/train_torch.py' --images 1920 --epochs 2 --tests 40"
    output = shell(f"{train} --export fashion --target aarch64-linux-gnu", tmp_path, PYTHONPATH=package)
    accuracies = [line.split()[1] for line in output.splitlines()[-2:]]
    assert min(float(accuracy.rstrip("%")) for accuracy in accuracies) > 40
    assert re.findall(r"/\* (\w+\[.*\])", (tmp_path / "fashion.h").read_text()) == ["u8[1,1,28,28]", "f32[1,10]"]
    weights = 4 * sum(p.numel() for p in import_module("torchvision").models.resnet18(num_classes=10).parameters())
    assert (tmp_path / "fashion.o").stat().st_size < 1.1 * weights

    data = Path("/usr/share/datasets/fashion-mnist")
    for name, size in (("images-idx3", 16 + 40 * 28 * 28), ("labels-idx1", 8 + 40)):
        (tmp_path / name).write_bytes(gzip.decompress((data / f"t10k-{name}-ubyte.gz").read_bytes())[:size])
    sources = f"'{ROOT}/examples/classify.c' fashion.o {arm_runtime}"
    shell(f"aarch64-linux-gnu-gcc -static -Wall -Wextra -Werror -I. -I'{ROOT}/include' {sources}", tmp_path)
    assert shell("qemu-aarch64 -cpu cortex-a53 ./a.out images-idx3 labels-idx1", tmp_path).split()[-1] == accuracies[1]
