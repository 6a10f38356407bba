"""The side of a race that runs in a Python peer's own interpreter.

worker.py PEER layers            a JSON request on each line in, and milliseconds on each line out
worker.py PEER step NET          prints a training step's figures as JSON
worker.py xla export NET FOLDER  writes the step as step.mlir, and its arguments as 0.npy, 1.npy...
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from conv import Conv
from nets import NETS, TENFOLD, Tensor

STEP_SECONDS = 2
Figures = dict[str, float]
Run = Callable[[], object]


def median_ms(run: Run, seconds: float) -> float:
    """What is slower than two seconds is timed once, by its warm-up run."""
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < 4 or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        run()
        times.append(time.perf_counter() - before)
        if times[0] > 2:
            return 1e3 * times[0]
    return 1e3 * statistics.median(times[1:])


def outcome(loss: Tensor, *gradients: Tensor) -> Figures:
    squares = sum(np.square(np.asarray(g), dtype="f8").sum() for g in gradients)
    return {"loss": float(loss), "norm": float(squares**0.5)}


def serve_layers(runs: Callable[..., list[Run]]) -> None:
    rng = np.random.default_rng(0)
    for line in sys.stdin:
        fields, which, seconds = json.loads(line)
        conv = Conv(**fields | {"channels_first": False})
        x, w, dy = (rng.standard_normal(dims, np.float32) for dims in conv.shapes.values())
        w = w.reshape(*conv.kernel, -1, conv.features_out)
        print(min(median_ms(run, seconds) for run in runs(conv, which, x, w, dy)), flush=True)


def main(name: str, job: str, net: str = "", folder: str = "") -> None:
    peer = importlib.import_module(f"peer_{name}")
    if job == "layers":
        serve_layers(peer.pass_runs)
    elif job == "export":
        peer.export(*(NETS | TENFOLD)[net], Path(folder))
    else:
        step, figures = peer.prepare_step(*NETS[net])
        print(json.dumps(figures | outcome(*step()) | {"median_ms": median_ms(step, STEP_SECONDS)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
