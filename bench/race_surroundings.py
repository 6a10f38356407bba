"""Times each of surroundings.py's programs in atrous and in XLA, at two sizes. It runs in XLA's own interpreter."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from peers import ATROUS
from surroundings import PROGRAMS, Program
from worker import median_ms

SCALES, ROUNDS, SECONDS, TOLERANCE = (1, 10), 3, 0.05, 1e-3


def race(name: str, program: Program, folder: Path) -> tuple[float, float]:
    """Returns atrous's time, and its speed-up."""
    function, arrays = program
    lowered = jax.jit(function, keep_unused=True).lower(*arrays)
    compiled, on_device = lowered.compile(), jax.device_put(arrays)
    files = [folder / "module.mlir", *(folder / f"argument{i}.npy" for i in range(len(arrays)))]
    files[0].write_text(lowered.as_text())
    for file, array in zip(files[1:], arrays, strict=True):
        np.save(file, array)
    subprocess.run([ATROUS, "run", *files, "--out", folder], check=True)
    for i, result in enumerate(jax.tree.leaves(compiled(*on_device))):
        expected = np.asarray(result, "f8")
        if not np.linalg.norm(np.load(folder / f"{i}.npy") - expected) <= TOLERANCE * np.linalg.norm(expected):
            sys.exit(f"{name}: result {i} differs from XLA's")
    ours, speedups = [], []
    for _ in range(ROUNDS):
        figures = json.loads(subprocess.check_output([ATROUS, "bench", *files, "--json", f"--min-time={SECONDS}"]))
        theirs = median_ms(lambda: jax.tree.leaves(compiled(*on_device))[0].block_until_ready(), SECONDS)
        ours.append(figures["median_ms"])
        speedups.append(theirs / ours[-1])
    return min(ours), statistics.median(speedups)


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in PROGRAMS]:
        sys.exit(f"there is no program '{unknown[0]}': choose from {', '.join(PROGRAMS)}")
    speedups = {}
    print(f"{'':24}" + "".join(f"{f'ms at {scale}x':>12}{'speed-up':>10}" for scale in SCALES))
    for name in names or PROGRAMS:
        row = f"{name:24}"
        for scale in SCALES:
            with tempfile.TemporaryDirectory() as folder:
                ms, speedups[name, scale] = race(name, PROGRAMS[name](scale), Path(folder))
            row += f"{ms:12.2f}{speedups[name, scale]:10.2f}"
        print(row, flush=True)
    worst = min(speedups, key=speedups.__getitem__)
    mean = statistics.geometric_mean(speedups.values())
    print(f"against XLA: mean {mean:.2f}x, worst {speedups[worst]:.2f}x ({worst[0]})")


if __name__ == "__main__":
    main(sys.argv[1:])
