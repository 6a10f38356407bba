"""Each way to get atrous into a program."""

import re
import shutil
import sys

import pytest
from conftest import ROOT, shell

SUMS = "a corner sums 128 ones and an inner pixel 288"
SQUARE = "ENTRY e { x = f32[] parameter(0) ROOT y = f32[] multiply(x, x) }"
PIP = f"{sys.executable} -m pip --disable-pip-version-check --no-cache-dir"
OFFLINE = "--no-index --no-deps --no-build-isolation --config-settings=setup-args=-Doptimization=0"


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / "examples/openmp.c", tmp_path / "main.c")
    return tmp_path


def library(prefix, name):
    return next(prefix.rglob(name))


def test_installed_files(prefix):
    version = shell("pkg-config --modversion atrous").strip()
    assert version in shell("atrous --version")
    for name in ("atrous", "atrous-runtime"):
        for file in (f"lib{name}.a", f"lib{name}.so", f"lib{name}.so.0", f"lib{name}.so.{version}", f"{name}.pc"):
            assert library(prefix, file).exists()
    assert (prefix / "share/man/man1/atrous.1").exists()
    assert [file.name for file in (prefix / "include").iterdir()] == ["atrous.h"]


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11", "c++ -x c++ -std=c++20"])
def test_header_compiles_alone(prefix, compiler):
    shell(f"{compiler} -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only {prefix}/include/atrous.h")


def test_exported_symbols(prefix):
    """symbols.txt is the interface that we keep: a line may be added, and never removed."""
    listed = dict(line.split() for line in (ROOT / "tests/python/symbols.txt").read_text().splitlines())
    declared = re.findall(r"^ATR_API .*?\b(atr_\w+)[(;]", (prefix / "include/atrous.h").read_text(), re.MULTILINE)
    assert set(declared) == set(listed)
    for name, wanted in (("atrous", listed), ("atrous-runtime", [s for s in listed if listed[s] == "runtime"])):
        assert set(shell(f"nm -Dj --defined-only {library(prefix, f'lib{name}.so')}").split()) == set(wanted)


def test_static_library_keeps_to_its_prefixes(prefix):
    symbols = shell(f"nm -gj --defined-only {library(prefix, 'libatrous.a')}").split()
    assert [name for name in symbols if not name.startswith(("atr_", "atri_"))] == []


def test_runtime_is_small_and_needs_only_libc(prefix):
    shared = library(prefix, "libatrous-runtime.so")
    assert shared.stat().st_size < 100_000
    assert library(prefix, "libatrous-runtime.a").stat().st_size < 100_000
    needed = re.findall(r"NEEDED +(\S+)", shell(f"objdump -p {shared}"))
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]


@pytest.mark.usefixtures("prefix")
@pytest.mark.parametrize("libs", ["--libs atrous", "--libs --static atrous | sed s/-latrous/-l:libatrous.a/"])
def test_pkg_config(project, libs):
    shell(f"cc -fopenmp main.c $(pkg-config --cflags {libs})", project)
    assert shell("./a.out", project, OMP_NUM_THREADS=3) == f"on 3 threads, {SUMS}\n"
    assert ("libatrous" in shell("objdump -p a.out", project)) == ("static" not in libs)


@pytest.mark.usefixtures("prefix")
def test_cmake(project):
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(user C)
        find_package(OpenMP REQUIRED)
        find_package(PkgConfig REQUIRED)
        pkg_check_modules(ATROUS REQUIRED IMPORTED_TARGET atrous)
        add_executable(main main.c)
        target_link_libraries(main PkgConfig::ATROUS OpenMP::OpenMP_C)
    """)
    assert SUMS in shell("cmake -G Ninja -B build && cmake --build build && build/main", project)


def test_subproject(project, repository):
    (project / "subprojects").mkdir()
    (project / "subprojects/atrous.wrap").write_text(
        f"[wrap-git]\nurl = {repository}\nrevision = HEAD\n[provide]\ndependency_names = atrous, atrous-runtime\n"
    )
    (project / "meson.build").write_text("""project('user', 'c')
        executable('main', 'main.c', dependencies: [dependency('atrous'), dependency('openmp')])
    """)
    setup = "meson setup build --buildtype plain --force-fallback-for atrous"
    assert SUMS in shell(f"{setup} && ninja -C build main && build/main", project)


def assert_squares(site):
    script = f"import atrous; print(atrous.__file__, *atrous.compile('{SQUARE}')(3))"
    assert shell(f'{sys.executable} -c "{script}"', site) == f"{site}/atrous/__init__.py 9.0\n"
    assert (site / "atrous/py.typed").exists()


def test_wheel(tmp_path, repository):
    shell(f"git clone -q {repository} source && {PIP} wheel {OFFLINE} ./source", tmp_path)
    shell(f"rm -rf source && {PIP} install {OFFLINE} --target site atrous-*.whl", tmp_path)
    assert_squares(tmp_path / "site")


def test_pip_from_a_git_url(tmp_path, repository):
    shell(f"{PIP} install {OFFLINE} --target site git+{repository}", tmp_path)
    assert_squares(tmp_path / "site")
