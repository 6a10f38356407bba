"""Installs the peers from conda-forge on first use. As a script, it prints the folder of the peer that is named."""

import functools
import os
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
ATROUS = BUILD / "atrous"
HOME = Path(os.environ.get("ATROUS_PEERS", Path.home() / ".cache/atrous-peers")).resolve()
PACKAGES = {
    "xla": ["python=3.12", "jax=0.10.2", "jaxlib=0.10.2=cpu*", "keras", "numpy"],
    "pytorch": ["pytorch>=2.14=cpu_mkl*", "numpy"],
    "onednn": ["onednn>=3.13=omp*"],
}

# A timed peer keeps the memory that it frees, on huge pages, as atrous keeps its workspace.
KEEP_MEMORY = ["MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**34}", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]

Command = list[str | Path]


def prefix(name: str) -> Path:
    path, done = HOME / name, HOME / f"{name}.installed"
    if not done.exists():
        print(f"Installing {name} into {path}", file=sys.stderr)
        command: Command = ["micromamba", "create", "-y", "-q", "-p", path, "-c", "conda-forge", *PACKAGES[name]]
        subprocess.run(command, check=True, stdout=sys.stderr)
        done.touch()
    return path


def script(name: str, file: str, *arguments: str) -> Command:
    """The command that runs a file of this folder in that peer's interpreter."""
    return ["env", *KEEP_MEMORY, prefix(name) / "bin/python", BENCH / file, *arguments]


def worker(name: str, *arguments: str) -> Command:
    return script(name, "worker.py", name, *arguments)


@functools.cache
def onednn_time() -> Path:
    root, program = prefix("onednn"), BUILD / "onednn_time"
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ldnnl"]
    subprocess.run(["cc", "-O2", BENCH / "onednn_time.c", "-o", program, *flags], check=True)
    return program


if __name__ == "__main__":
    print(prefix(sys.argv[1]))
