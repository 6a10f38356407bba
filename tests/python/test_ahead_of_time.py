"""Objects compiled ahead of time, on this host and for AArch64 under QEMU."""

import re
import subprocess
from importlib import import_module

import numpy as np
import pytest
from conftest import BUILD, ROOT, shell

pytestmark = pytest.mark.usefixtures("prefix")

LAYERS = ROOT / "tests/python/layers.hlo"
STRATEGIES = re.search("Strategies:(.*)", shell(f"'{BUILD}/atrous' --help"))[1].split()
DRIVER = f"-include m.h -DPROGRAM=m_program -DWORKSPACE_BYTES=M_WORKSPACE_BYTES '{ROOT}/tests/python/run_object.c'"
RUNTIME = "$(pkg-config --cflags --libs atrous-runtime)"
STRICT = "-Wall -Wextra -Wpedantic -Werror"


@pytest.fixture(scope="module")
def compile_layers(package):
    return lambda **options: import_module("atrous").compile(LAYERS.read_text(), **options)


@pytest.fixture(scope="module")
def arguments(compile_layers):
    random = np.random.default_rng(1)
    return [random.uniform(-0.5, 0.5, dims).astype(dtype) for dims, dtype in compile_layers(engine="interp").arguments]


def run(command, folder, arguments):
    data = b"".join(array.tobytes() for array in arguments)
    return subprocess.run(command, shell=True, cwd=folder, input=data, capture_output=True)


@pytest.mark.parametrize("cpu", ["native", "x86-64"])
def test_an_object_gives_the_jits_bits(tmp_path, compile_layers, arguments, cpu):
    shell(f"atrous aot '{LAYERS}' -o m --cpu {cpu}", tmp_path)
    assert shell("nm -gj --defined-only m.o", tmp_path) == "m_program\n"
    shell(f"cc -shared -Wl,-z,text,-z,defs,--fatal-warnings m.o -o libm_.so && cc {DRIVER} m.o {RUNTIME}", tmp_path)
    assert "LLVM" not in shell("ldd a.out", tmp_path)
    expected = b"".join(result.tobytes() for result in compile_layers(cpu=cpu)(*arguments))
    assert run("./a.out", tmp_path, arguments).stdout == expected
    header = (tmp_path / "m.h").read_text()
    assert '#define M_ARGUMENT_1_BYTES 17280 /* f32[3,3,20,24] "w" */' in header
    assert "#define M_RESULT_8_BYTES 1920 /* f64[2,120,1] */" in header


def test_a_cpu_that_lacks_a_feature_gets_an_error(tmp_path, arguments):
    shell(f"atrous aot '{LAYERS}' -o m --cpu x86-64-v3 && cc {DRIVER} m.o {RUNTIME}", tmp_path)
    done = run("qemu-x86_64 -cpu Nehalem ./a.out", tmp_path, arguments)
    assert done.returncode == 1
    assert re.search(rb"the program needs \w+, which this CPU lacks", done.stderr)


@pytest.mark.parametrize("compiler", ["cc -std=c11 -x c", "c++ -x c++"])
def test_two_objects_with_awkward_names_link_into_one_program(tmp_path, compiler):
    name = r"*/ \22 #error /* ??/\0A\5C"
    for path, op in (("2 é", "negate"), ('it\\"s*', "abs")):
        (tmp_path / "module").write_text(f"""module @"{name}" {{
            func.func @main(%x: tensor<f32> loc("{name}")) -> tensor<f32> {{
              %y = stablehlo.{op} %x : tensor<f32>
              return %y : tensor<f32>
            }} }}""")
        shell(f'atrous aot module -o "{path}"', tmp_path)
    (tmp_path / "main.c").write_text("""
        int main(void) {
            static char workspace[IT_S__WORKSPACE_BYTES(1) + MODEL_2_XC3XA9_WORKSPACE_BYTES(1)];
            float x = 3, y = 0, z = 0;
            const void *first[] = {&x}, *second[] = {&y};
            void *middle[] = {&y}, *last[] = {&z};
            atr_run(model_2_xc3xa9_program(), first, middle, workspace, NULL, NULL);
            atr_run(it_s__program(), second, last, workspace, NULL, NULL);
            return !(y == -3 && z == 3);
        }
    """)
    shell(f"cat *.h main.c > both && {compiler} {STRICT} both -x none *.o {RUNTIME} && ./a.out", tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o missing/m", "cannot write missing/m.o: No such file or directory"),
        ("-o ./", "has no name"),
        ("-o m --cpu z80", "unknown CPU 'z80'"),
        ("-o m --target mips-linux-gnu", "unknown target 'mips-linux-gnu'"),
    ],
)
def test_a_refusal_leaves_no_file(tmp_path, flags, message):
    done = run(f"atrous aot '{LAYERS}' {flags}", tmp_path, [])
    assert done.returncode == 1
    assert message in done.stderr.decode()
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def arm_runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    (folder / "arm.ini").write_text(
        "[binaries]\nc = 'aarch64-linux-gnu-gcc'\nar = 'aarch64-linux-gnu-ar'\n"
        "[host_machine]\nsystem = 'linux'\ncpu_family = 'aarch64'\ncpu = 'aarch64'\nendian = 'little'\n"
    )
    shell(f"meson setup build '{ROOT}' --cross-file arm.ini -Druntime_only=true --werror && ninja -C build", folder)
    return folder / "build/libatrous-runtime.a"


def run_on_arm(folder, flags, cpu, runtime, arguments, like):
    shell(f"atrous aot -o m {flags}", folder)
    shell(f"aarch64-linux-gnu-gcc -static -I'{ROOT}/include' {DRIVER} m.o {runtime}", folder)
    done = run(f"qemu-aarch64 -cpu {cpu} ./a.out", folder, arguments)
    assert done.returncode == 0, done.stderr
    offset = 0
    for result in like:
        yield np.frombuffer(done.stdout, result.dtype, result.size, offset).reshape(result.shape)
        offset += result.nbytes


@pytest.mark.parametrize(
    ("strategy", "cpu"), [(name, "generic") for name in STRATEGIES if name != "amx"] + [("", "neoverse-v2")]
)
def test_neon_kernels_match_the_evaluator(tmp_path, compile_layers, arguments, arm_runtime, strategy, cpu):
    flags = f"'{LAYERS}' --target aarch64-linux-gnu --cpu {cpu}" + (strategy and f" --strategy {strategy}")
    assert strategy in shell(f"atrous dump --stage schedule {flags}")
    results = compile_layers(engine="interp")(*arguments)
    on_arm = run_on_arm(tmp_path, flags, "cortex-a53" if cpu == "generic" else "max", arm_runtime, arguments, results)
    for actual, expected in zip(on_arm, results, strict=True):
        tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-12}[expected.itemsize] * float(abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", ["s8", "u32", "s64", "u64", "f16", "f32", "f64"])
def test_neon_elementwise_ops_match_the_evaluator(tmp_path, package, arm_runtime, kind):
    dtype = np.dtype(f"{kind[0].replace('s', 'i')}{int(kind[1:]) // 8}")
    edges = np.array([0, 1, 2, 3, 7, 31, 64, 127, 2**31, 2**63 - 1])
    if dtype.kind == "f":
        edges = np.array([*edges, 1e-7, 0.3, 0.5, 2.5, np.finfo(dtype).smallest_subnormal, 1e22, np.inf, np.nan])
    with np.errstate(over="ignore"):
        edges = np.concatenate([edges, -edges]).astype(dtype)
    arguments = [grid.ravel() for grid in np.meshgrid(edges, edges)]
    sets = "ANY|NUMBER|" + ("FLOAT" if dtype.kind == "f" else "INTEGER|BITS")
    table = re.findall(rf'"(\S+)", +\S+ +([12]), ELEMENTWISE, (?:{sets}), +none', (ROOT / "ir/ops.def").read_text())
    ops = [(kind, name, "a" if arity == "1" else "a, b") for name, arity in table if "convert" not in name]
    ops = [("pred" if name == "is-finite" else to, name, operands) for to, name, operands in ops]
    ops += [(to, "convert", "a") for to in ("s8", "u16", "s32", "u64", "f16", "f32", "f64")]
    shapes = [f"{to}[{edges.size**2}]" for to, _, _ in ops]
    lines = [f"{name} = {kind}[{edges.size**2}] parameter({i})" for i, name in enumerate("ab")]
    lines += [f"r{i} = {shapes[i]} {name}({operands})" for i, (_, name, operands) in enumerate(ops)]
    lines += [f"ROOT all = ({', '.join(shapes)}) tuple({', '.join(f'r{i}' for i in range(len(ops)))})"]
    text = "HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}\n"
    (tmp_path / "module").write_text(text)
    results = import_module("atrous").compile(text, engine="interp")(*arguments)
    on_arm = run_on_arm(tmp_path, "module --target aarch64-linux-gnu", "cortex-a53", arm_runtime, arguments, results)
    for (_, name, _), actual, expected in zip(ops, on_arm, results, strict=True):
        if expected.dtype.kind == "f":
            info = np.finfo(expected.dtype)
            ulps = 1 if expected.itemsize == 2 else 70 if name == "erfc" else 10
            np.testing.assert_allclose(actual, expected, ulps * info.eps, info.smallest_subnormal, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, name)
