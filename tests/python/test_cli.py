"""The `atrous` program from end to end, with NumPy itself on the other side of each .npy file."""

import io
import json
import os
import re
import resource
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import BUILD, ROOT

TYPES = {"pred": "?", "s8": "i1", "s16": "i2", "s32": "i4", "s64": "i8", "u8": "u1", "u16": "u2", "u32": "u4"}
TYPES |= {"u64": "u8", "f16": "f2", "f32": "f4", "f64": "f8"}
SQUARE = "ENTRY e {\n  x = f32[3] parameter(0)\n  y = f32[3] multiply(x, x)\n}"
LAYER = ROOT / "examples/strided.hlo"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mes données").mkdir()
    monkeypatch.chdir(tmp_path / "mes données")
    for name in ("ATROUS_CPU", "ATROUS_THREADS"):
        monkeypatch.delenv(name, raising=False)


def atrous(*words, text="", status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "input": text} | options
    done = subprocess.run([BUILD / "atrous", *map(str, words)], **options)
    assert done.returncode == status, done.stderr
    return done


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def echo(shape, contents, status=0):
    """Passes a file through a module that returns its parameter. Returns the array that comes back, and any message."""
    Path("entrée 1.npy").write_bytes(contents)
    done = atrous(
        "run", "-", "entrée 1.npy", "--out=à lire/ici", text=f"e {{ x = {shape} parameter(0) }}", status=status
    )
    assert Path("à lire").exists() == (status == 0)
    return None if status else np.load("à lire/ici/0.npy"), done.stderr


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("order", "endian", "version"), [("C", "<", 1), ("F", "<", 2), ("C", ">", 3), ("F", ">", 1)])
def test_every_way_to_store_an_array(name, order, endian, version):
    array = (np.arange(24).reshape(2, 3, 4) * 5).astype(TYPES[name])
    result, message = echo(f"{name}[2,3,4]", npy(array.astype(endian + TYPES[name], order), (version, 0)))
    assert result.dtype == array.dtype and np.array_equal(result, array) and not message


@pytest.mark.parametrize("dims", [(), (0,), (1,), (3, 0, 2), (1,) * 16])
def test_a_result_is_the_file_that_numpy_reads(dims):
    result, _ = echo(f"f32{list(dims)}", npy(np.full(dims, 2.5, "f4")))
    assert result.shape == dims and (result == 2.5).all()


@pytest.mark.parametrize(
    ("name", "values"), [("f32", [0.1, -1e-42]), ("f16", [0.1, 6e-8]), ("s8", [-128, 127]), ("u32", [0, 2**32 - 1])]
)
def test_numpy_defaults_are_converted_with_a_note(name, values):
    result, message = echo(f"{name}[2]", npy(values))
    assert np.array_equal(result, np.array(values, TYPES[name]))
    assert re.search(rf"note: argument 0 .* converted from [fs]64 to {name}", message)


def test_bf16_is_rounded_once_and_saved_as_two_bytes():
    result, message = echo("bf16[5]", npy([1 + 2**-8 + 2**-40, 1 + 2**-8, -(2.0**-133), 1e39, np.inf]))
    assert result.dtype == "V2" and list(result.view("u2")) == [0x3F81, 0x3F80, 0x8001, 0x7F80, 0x7F80]
    assert "1 of its values" in message
    assert echo("bf16[5]", npy(result))[0].tobytes() == result.tobytes()


GOOD = npy(np.ones(2, "f4"))
BAD_ARRAYS = [
    ("f32[2]", b"", "the file is cut short: it ends within its header"),
    ("f32[2]", GOOD[:40], "the file is cut short: it ends within its header"),
    ("f32[2]", GOOD[:-1], "the file is cut short: it ends within its elements"),
    ("f32[2]", GOOD + GOOD, "the file goes on past the elements of f32[2]"),
    ("f32[2]", b"1.0, 2.0\n", "this is not an .npy file"),
    ("f32[2]", b"PK\3\4" + GOOD, "this is an .npz archive"),
    ("f32[2]", GOOD.replace(b"NUMPY\1", b"NUMPY\4"), "expected .npy version 1, 2 or 3, given 4"),
    ("f32[2]", GOOD.replace(b"(2,)", b"(-2)"), "its .npy header is damaged"),
    ("f32[2]", npy([{}, {}]), "expected an array of numbers, given one of Python objects"),
    ("f32[2]", npy(np.zeros(2, "f4,i4")), "expected an array of numbers, given one of records"),
    (
        "f32[2]",
        npy([1j, 2j]),
        "expected an array of bools, integers or floats of up to 64 bits, given the dtype '<c16'",
    ),
    ("f32[2,1]", GOOD, "expected f32[2,1], given f32[2]"),
    ("f16[2]", GOOD, "expected f16[2], given f32[2]"),
    ("f32[2]", npy([1, 2]), "expected f32[2], given s64[2]"),
    ("s32[2]", npy([1.0, 2.0]), "expected s32[2], given f64[2]"),
    ("s8[2]", npy([1, 128]), "the value 128 does not fit in s8"),
    ("u64[2]", npy([1, -1]), "the value -1 does not fit in u64"),
]


@pytest.mark.parametrize(("shape", "contents", "cause"), BAD_ARRAYS, ids=[row[2] for row in BAD_ARRAYS])
def test_a_bad_array_is_named(shape, contents, cause):
    assert f"argument 0 (entrée 1.npy): {cause}" in echo(shape, contents, status=1)[1]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "expected a command"),
        ("walk -", 2, "unknown command 'walk'"),
        ("run", 2, "run needs a module"),
        ("run - --fast", 2, "unknown option '--fast'"),
        ("run - --out", 2, "'--out' needs a value"),
        ("run - --exact=yes", 2, "takes no value"),
        ("run - --json", 2, "run does not take --json"),
        ("run - --threads two", 2, "--threads: expected a whole number, given 'two'"),
        ("run - --pair 0", 2, "--pair: expected pairs"),
        ("bench - --min-time 0,5", 2, "expected seconds, such as 0.5, given '0,5'"),
        ("dump - --stage fused", 2, "expected parsed|lowered|optimized|schedule|llvm|asm, given 'fused'"),
        ("dump - x.npy", 2, "dump takes one module"),
        ("grad -", 2, "grad needs --wrt"),
        ("grad - --wrt 0,,1", 2, "--wrt: expected numbers"),
        ("aot -", 2, "aot needs -o NAME"),
        ("run missing.hlo", 1, "cannot open missing.hlo: No such file"),
        ("run .", 1, "cannot read .: Is a directory"),
        ("run -", 1, "expected 1 argument (f32[3]), given 0"),
        ("run - missing.npy", 1, "argument 0 (missing.npy): cannot open it"),
        ("bench - --cpu z80", 1, "z80"),
        ("bench - --strategy magic", 1, "magic"),
    ],
)
def test_bad_usage_and_bad_input(words, status, message):
    done = atrous(*words.split(), text=SQUARE, status=status)
    assert message in done.stderr and not done.stdout


def test_a_message_about_text_starts_with_its_place():
    Path("é.hlo").write_text(SQUARE.replace("multiply", "times"))
    assert atrous("dump", "é.hlo", status=1).stderr == "é.hlo:3:14: unknown op 'times'\n"
    Path("m.mlirbc").write_bytes(b"ML\xefR\x0d\0\1")
    assert "MLIR bytecode" in atrous("dump", "m.mlirbc", status=1).stderr


def test_a_flag_overrides_the_environment():
    environment = os.environ | {"ATROUS_CPU": "z80", "ATROUS_THREADS": "1"}
    assert "z80" in atrous("dump", "-", "--stage=asm", text=SQUARE, env=environment, status=1).stderr
    assert "mul" in atrous("dump", "-", "--stage=asm", "--cpu=native", text=SQUARE, env=environment).stdout


@pytest.mark.parametrize(
    "flags", ["", "--engine interp", "--no-optimize --exact --threads=1", "--pair 0:0", "--cache ."]
)
def test_a_summary(flags):
    np.save("x.npy", np.float32([1, -2, 0.5]))
    assert atrous("run", *flags.split(), "-", "x.npy", text=SQUARE).stdout == "0: f32[3] = {1, 4, 0.25}\n"


def test_a_long_result_is_summarized_by_its_range():
    summary = atrous("run", "-", text="e { x = s32[11] iota(), iota_dimension=0 }").stdout
    assert summary == "0: s32[11] = {0, 1, 2, 3, 4, 5, 6, 7, ...}  min 0  mean 5  max 10\n"


@pytest.mark.parametrize("obstacle", ["full disk", "folder"])
def test_a_failed_write_leaves_earlier_results(obstacle):
    module = "e { a = s8[] constant(1)  b = s32[9000] iota(), iota_dimension=0  t = (s8[], s32[9000]) tuple(a, b) }"
    Path("0.npy").write_text("earlier")
    if obstacle == "folder":
        Path("1.npy").mkdir()
    before = sorted(Path().iterdir())
    size = 4096 if obstacle == "full disk" else 1 << 20
    done = atrous(
        "run",
        "-",
        "--out",
        ".",
        text=module,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert "cannot write ./1.npy" in done.stderr
    assert sorted(Path().iterdir()) == before and Path("0.npy").read_text() == "earlier"


def test_a_failed_print_is_a_failure():
    with Path("/dev/full").open("w") as full:
        assert "cannot write to standard output" in atrous("dump", LAYER, stdout=full, status=1).stderr


def test_bench_reports_the_whole_and_its_kernels():
    report = json.loads(atrous("bench", LAYER, "--json", "--profile", "--min-time=0").stdout)
    assert 0 < report["min_ms"] <= report["median_ms"] and report["compile_ms"] > 0 and report["workspace_bytes"] >= 0
    assert sum(kernel["share"] for kernel in report["kernels"]) == pytest.approx(1, abs=0.01)
    assert report["barriers"] == sum(kernel["barrier"] for kernel in report["kernels"])
    assert report["bytes_moved"] == sum(kernel["bytes"] for kernel in report["kernels"]) > 0
    assert "GFLOP/s" in atrous("bench", LAYER, "--profile", "--min-time=0").stdout


def test_grad_prints_a_module_that_runs():
    np.save("x.npy", np.float32([1, -2, 0.5]))
    np.save("dy.npy", np.float32([1, 1, 10]))
    gradient = atrous("grad", "-", "--of", 0, "--wrt", 0, text=SQUARE).stdout
    assert atrous("run", "-", "x.npy", "dy.npy", text=gradient).stdout.endswith("1: f32[3] = {2, -4, 10}\n")


def test_check_holds_except_at_a_jump():
    assert "the gradients hold" in atrous("check", "-", text=SQUARE).stdout
    np.save("x.npy", np.float32([0.5, 1, 0.5]))
    done = atrous("check", "-", "x.npy", text=SQUARE.replace("multiply(x, x)", "floor(x)"), status=1)
    assert "result 0 element 1, by parameter 0 element 1" in done.stdout


def drawn(*words, text=""):
    """The lines of text in the picture that Graphviz makes."""
    dot = atrous("dump", *words, "--format", "dot", text=text).stdout
    svg = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True)
    assert not svg.stderr
    return [line.text for line in ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")]


def test_a_drawing_has_shapes_windows_and_bodies():
    lines = drawn(ROOT / "tests/text/printed/folds.hlo")
    assert {"pooled = reduce-window by add", "f32[2,3]", "window={size=2x2 stride=2x2}", "at_least"} <= set(lines)


def test_a_drawing_boxes_what_is_fused():
    text = SQUARE.replace("}", "z = f32[3] tanh(y) }")
    assert "subgraph cluster" in atrous("dump", "-", "--stage=optimized", "--format=dot", text=text).stdout
    assert "z = tanh" in drawn("-", "--stage=optimized", text=text)


def test_a_name_stays_text_in_a_drawing():
    name = r"a\"]; b -> c [label=\N &lt; */"
    assert name in drawn("-", text=f'module @"{name}" {{ func.func @main() {{ return }} }}')


def test_help_and_both_manuals_have_every_flag():
    flags = set(re.findall(r"^  (--[a-z-]+)", atrous("--help").stdout, re.M))
    assert {"--out", "--wrt", "--version"} <= flags
    for manual in ("cli/atrous.1", "docs/reference/command-line.md"):
        assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / manual).read_text().replace("\\-", "-"))), manual
    assert re.fullmatch(r"atrous \d+\.\d+\.\d+\n", atrous("--version").stdout)


def test_bench_counts_no_flops_of_the_preparation():
    figures = json.loads(atrous("bench", LAYER, "--fixed", "0-2", "--json", "--min-time", 0).stdout)
    assert figures["gflop_per_s"] == 0


def test_bench_prepares_fixed_arguments_apart():
    figures = json.loads(atrous("bench", LAYER, "--fixed", "1-2, 1", "--json", "--min-time", 0).stdout)
    assert figures["prepared_bytes"] > 0
    assert "there is no parameter 3" in atrous("dump", LAYER, "--fixed=1-3", status=1).stderr
    for wrong in ("2-1", "1-", "1,,2", "1-2-3", "0-99999999"):
        assert "expected numbers and ranges" in atrous("dump", LAYER, "--fixed", wrong, status=2).stderr


def test_the_entry_can_be_named():
    text = "".join(
        f"func.func @{name}() -> tensor<i8> {{ %x = {op} dense<{value}> : tensor<i8>\nreturn %x : tensor<i8> }}\n"
        for name, op, value in [("f", "stablehlo.constant", 1), ("g", "stablehlo.constant", 2), ("h", "other.op", 3)]
    )
    assert atrous("run", "-", "--entry", "@g", text=text).stdout == "0: s8[] = 2\n"
    assert "name the entry (--entry): the module has f, g, h" in atrous("run", "-", text=text, status=1).stderr
    assert "there is no entry 'k'" in atrous("run", "-", "--entry=k", text=text, status=1).stderr
    assert atrous("run", "-", "--entry=a", text="a { x = s8[] constant(5) }\n" + SQUARE).stdout == "0: s8[] = 5\n"


def test_a_layers_name_stays_text_in_a_profile():
    text = SQUARE.replace("(x, x)", r'(x, x), metadata={op_name="a\"}\\ é" source_file="m.py" source_line=3}')
    figures = json.loads(atrous("bench", "-", "--json", "--profile", "--trace=t", "--min-time=0", text=text).stdout)
    assert [(k["layer"], k["line"], k["kind"]) for k in figures["kernels"]] == [('a"}\\ é', "m.py:3", "elementwise")]
    slices = [event for event in json.loads(Path("t").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in slices] == ['a"}\\ é (m.py:3)'] * 3
    assert slices[0]["ts"] < slices[1]["ts"] < slices[2]["ts"]
