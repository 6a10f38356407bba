"""atrous.compile, on numpy arrays."""

import copy
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from conftest import shell

SUBTRACT = """ENTRY e {
  a = TYPE[2,3] parameter(0)
  b = TYPE[2,3] parameter(1)
  ROOT c = TYPE[2,3] subtract(a, b)
}"""
A = np.arange(10, 16, dtype=np.float32).reshape(2, 3)
ONES = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def atrous(package):
    return import_module("atrous")


@pytest.fixture(scope="module")
def subtract(atrous):
    return atrous.compile(SUBTRACT.replace("TYPE", "f32"))


@pytest.mark.parametrize("engine", ["jit", "interp"])
@pytest.mark.parametrize(("name", "dtype"), [("s8", "i1"), ("u64", "u8"), ("f16", "f2"), ("f64", "f8")])
def test_types(atrous, engine, name, dtype):
    program = atrous.compile(SUBTRACT.replace("TYPE", name), engine=engine)
    assert program.results == (atrous.Shape((2, 3), np.dtype(dtype)),)
    (result,) = program(A.astype(dtype), [[1, 1, 1], [2, 2, 2]])
    assert result.dtype == dtype
    assert result.tolist() == [[9, 10, 11], [11, 12, 13]]


def test_scalars_and_empty_arrays(atrous):
    program = atrous.compile("""ENTRY e {
      p = pred[] parameter(0)
      x = f32[0,3] parameter(1)
      q = pred[] not(p)
      ROOT t = (pred[], f32[0,3]) tuple(q, x)
    }""")
    flag, empty = program(True, np.zeros((0, 3), np.float32))
    assert (flag.shape, flag.item(), empty.shape) == ((), False, (0, 3))


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(A),
        A.repeat(2, 1)[:, ::2],
        A.astype(">f4"),
        np.frombuffer(b"." + A.tobytes(), np.float32, offset=1).reshape(2, 3),
        A.tolist(),
    ],
)
def test_any_layout_gives_the_same_result(subtract, array):
    np.testing.assert_array_equal(subtract(array, ONES)[0], A - 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A,), "takes 2 arguments, but was given 1"),
        ((A, A.T), r"argument 1 must be float32\[2, 3\], but is float32\[3, 2\]"),
        ((A.astype(np.float64), A), r"argument 0 must be float32\[2, 3\], but is float64\[2, 3\]"),
    ],
)
def test_wrong_arguments(atrous, subtract, arguments, message):
    with pytest.raises(atrous.Error, match=message):
        subtract(*arguments)


@pytest.mark.parametrize("value", [300, 1.5])
def test_a_number_that_does_not_fit(atrous, value):
    with pytest.raises(atrous.Error, match="argument 0 must be int8"):
        atrous.compile("ENTRY e { ROOT x = s8[] parameter(0) }")(value)


def test_a_list_of_large_integers_keeps_its_digits(atrous):
    values = [2**63 + 1, 1]
    assert atrous.compile("ENTRY e { ROOT x = u64[2] parameter(0) }")(values)[0].tolist() == values


def test_the_librarys_messages_are_raised(atrous, tmp_path):
    with pytest.raises(atrous.Error, match=r"4:\d+.*subtrakt"):
        atrous.compile(SUBTRACT.replace("TYPE", "f32").replace("subtract", "subtrakt"))
    with pytest.raises(atrous.UnsupportedError, match="c64"):
        atrous.compile(SUBTRACT.replace("TYPE", "c64"))
    with pytest.raises(atrous.Error, match="unknown CPU 'z80'"):
        atrous.compile(SUBTRACT.replace("TYPE", "f32"), cpu="z80")
    with pytest.raises(OSError, match="No such file"):
        atrous.compile(SUBTRACT.replace("TYPE", "f32"), cache=tmp_path / "missing")


def test_a_program_cannot_outlive_its_code_as_a_copy(subtract):
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(subtract)


def test_a_contiguous_argument_is_not_copied(atrous):
    program = atrous.compile("ENTRY e { x = f32[4000000] parameter(0) ROOT y = f32[1] slice(x), slice={[5:6]} }")
    x = np.arange(4_000_000, dtype=np.float32)
    x.flags.writeable = False
    tracemalloc.start()
    assert program(x)[0] == 5
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_results_go_into_the_callers_arrays_and_over_a_paired_argument(atrous, subtract):
    a = A.copy()
    with pytest.raises(atrous.Error, match="overlaps argument 0"):
        subtract(a, ONES, out=[a])
    with pytest.raises(atrous.Error, match=r"out must be writable.*float32\[2, 3\]"):
        subtract(a, ONES, out=[np.empty((3, 2), np.float32).T])
    (result,) = atrous.compile(SUBTRACT.replace("TYPE", "f32"), pairs=[(0, 0)])(a, ONES, out=[a])
    assert result is a
    np.testing.assert_array_equal(a, A - 1)


@pytest.mark.parametrize("engine", ["jit", "interp"])
def test_fixed_arguments_are_prepared_into_a_program_of_their_own(atrous, engine):
    program, a = atrous.compile(SUBTRACT.replace("TYPE", "f32"), fixed=[0], engine=engine), A.copy()
    first, second = program.prepare(a), program.prepare((2 * A).tolist())
    a[:] = 0
    assert (program.fixed, first.fixed, len(first.arguments)) == ((0,), (), 1)
    np.testing.assert_array_equal([first(ONES), second(ONES), program(a, ONES)], [[A - 1], [2 * A - 1], [-ONES]])
    with pytest.raises(atrous.Error, match="has 1 fixed arguments, but was given 2"):
        program.prepare(a, a)
    with pytest.raises(atrous.Error, match=r"argument 0 must be float32\[2, 3\]"):
        program.prepare(a.T)
    del program
    np.testing.assert_array_equal(first(ONES), [A - 1])


def test_a_workspace_that_is_outgrown_takes_no_neighbour_with_it(package, tmp_path):
    (tmp_path / "grow.py").write_text("""
import atrous, numpy
for n in range(1_000_003, 1_900_000, 100_003):
    x, neighbours = numpy.ones(n, "f4"), [bytearray(b"1" * 3000) for _ in range(300)]
    text = "x = T parameter(0) s = T sine(x) b = T opt-barrier(s) y = T reverse(b), dimensions={0}"
    program = atrous.compile("ENTRY e {" + text.replace("T ", f"f32[{n}] ") + "}")
    assert program.workspace_bytes > 2**21 and (program(x)[0] > 0.8).all()
    assert all(0 not in each for each in neighbours)
""")
    shell(f"{sys.executable} grow.py", tmp_path, PYTHONPATH=package, MALLOC_MMAP_MAX_=0)


def test_threads_share_a_program(subtract):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: subtract(A, i * ONES)[0], range(200)))
    np.testing.assert_array_equal(results, [A - i for i in range(200)])


def test_a_run_releases_the_gil(atrous):
    """With a switch interval that never ends, this thread gets to run only if the other lets go."""
    product = "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    program = atrous.compile(f"ENTRY e {{ x = f32[2048,2048] parameter(0) ROOT y = f32[2048,2048] {product} }}")
    worker = threading.Thread(target=program, args=[np.ones((2048, 2048), np.float32)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    worker.start()
    running = worker.is_alive()
    sys.setswitchinterval(interval)
    worker.join()
    assert running


def test_a_profile_has_only_the_calls_in_its_block(atrous, subtract, tmp_path):
    subtract(A, ONES)
    with atrous.Profile() as profile:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: subtract(A, ONES), range(40)))
        with pytest.raises(atrous.Error, match="another profile"), atrous.Profile():
            pass
        with pytest.raises(atrous.Error, match="has ended"):
            profile.kernels()
    subtract(A, ONES)
    assert "for each of 40 rounds" in str(profile)
    profile.save_trace(tmp_path / "trace")
    assert (tmp_path / "trace").read_text().count('"name": "f32[2,3]: subtract"') == 40
