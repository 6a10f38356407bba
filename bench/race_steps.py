"""Times whole training steps (the loss and every gradient) in atrous and in its peers, in turn.

A step counts only if its loss and the norm of its gradients agree with the first peer's."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import peers
from worker import STEP_SECONDS, Figures, outcome

TOLERANCES = {"loss": 1e-4, "norm": 1e-2}


def numbered(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npy"), key=lambda path: int(path.stem))


def describe(figures: Figures) -> str:
    text = f"{figures['median_ms']:9.0f} ms"
    if "compile_ms" in figures:
        text += f"   compile {figures['compile_ms']:6.0f} ms   workspace {figures['workspace_bytes'] / 2**20:6.0f} MiB"
    return text


def race_net(name: str, rivals: list[str], rounds: int, folder: Path) -> float:
    subprocess.run(peers.worker("xla", "export", name, str(folder)), check=True)
    step = [folder / "step.mlir", *numbered(folder)]
    subprocess.run([peers.ATROUS, "run", *step, "--out", folder / "results"], check=True)
    ours = outcome(*map(np.load, numbered(folder / "results")))

    commands = {rival: peers.worker(rival, "step", name) for rival in rivals}
    commands["atrous"] = [peers.ATROUS, "bench", *step, "--json", "--min-time", str(STEP_SECONDS)]
    turns = [{who: json.loads(subprocess.check_output(c)) for who, c in commands.items()} for _ in range(rounds)]
    for who in commands:
        best = min((turn[who] for turn in turns), key=lambda figures: figures["median_ms"])
        print(f"{name:16}{who:9}{describe(best)}", flush=True)
    theirs = turns[0][rivals[0]]
    if not all(abs(ours[key] / theirs[key] - 1) <= share for key, share in TOLERANCES.items()):
        sys.exit(f"{name}: atrous has {ours}, the peer {theirs}")
    return float(statistics.median(min(t[r]["median_ms"] for r in rivals) / t["atrous"]["median_ms"] for t in turns))


def race(names: list[str], rivals: list[str], rounds: int) -> None:
    speedups = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            speedups[name] = race_net(name, rivals, rounds, Path(folder))
    mean, each = statistics.geometric_mean(speedups.values()), (f"{n} {s:.2f}x" for n, s in speedups.items())
    print(f"against the fastest of {','.join(rivals)}: mean {mean:.2f}x;", ", ".join(each))
