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


@pytest.mark.parametrize(("strategy", "cpu"), [(name, "generic") for name in STRATEGIES] + [("", "neoverse-v2")])
def test_neon_kernels_match_the_evaluator(tmp_path, compile_layers, arguments, arm_runtime, strategy, cpu):
    flags = f"'{LAYERS}' --target aarch64-linux-gnu --cpu {cpu}" + (strategy and f" --strategy {strategy}")
    assert strategy in shell(f"atrous dump --stage schedule {flags}")
    shell(f"atrous aot -o m {flags}", tmp_path)
    shell(f"aarch64-linux-gnu-gcc -static -I'{ROOT}/include' {DRIVER} m.o {arm_runtime}", tmp_path)
    done = run(f"qemu-aarch64 -cpu {'cortex-a53' if cpu == 'generic' else 'max'} ./a.out", tmp_path, arguments)
    assert done.returncode == 0, done.stderr
    offset = 0
    for expected in compile_layers(engine="interp")(*arguments):
        actual = np.frombuffer(done.stdout, expected.dtype, expected.size, offset).reshape(expected.shape)
        tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-12}[expected.itemsize] * float(abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
        offset += expected.nbytes
