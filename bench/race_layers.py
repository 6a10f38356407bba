"""Times each layer's three passes in atrous and in its peers, in turn. It checks no values."""

import dataclasses
import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable

import peers
from conv import PASSES, Conv

Timer = Callable[[Conv, str, float], float]  # the median milliseconds of a pass, over so many seconds


def time_atrous(conv: Conv, which: str, seconds: float) -> float:
    command: peers.Command = [peers.ATROUS, "bench", "-", "--json", "--min-time", str(seconds)]
    return float(json.loads(subprocess.check_output(command, input=conv.module(which), text=True))["median_ms"])


def time_onednn(conv: Conv, which: str, seconds: float) -> float:
    numbers = [seconds, conv.batch, conv.features_in, conv.features_out, conv.groups]
    for size, kernel, pads in zip(conv.size, conv.kernel, conv.pads, strict=True):
        numbers += [size, kernel, conv.stride, conv.dilation, *pads]
    return float(subprocess.check_output(["env", *peers.KEEP_MEMORY, peers.onednn_time(), which, *map(str, numbers)]))


def python_timer(name: str) -> Timer:
    worker = subprocess.Popen(peers.worker(name, "layers"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def timer(conv: Conv, which: str, seconds: float) -> float:
        assert worker.stdout
        print(json.dumps([dataclasses.asdict(conv), which, seconds]), file=worker.stdin, flush=True)
        milliseconds = float(worker.stdout.readline())
        time.sleep(0.05)  # its threads stop spinning before the next runner starts
        return milliseconds

    return timer


def fastest_peer(ms: dict[str, float]) -> float:
    return min(t for who, t in ms.items() if who != "atrous")


def summarize(speedups: dict[str, dict[str, float]], rivals: list[str]) -> None:
    for kind, ratios in speedups.items():
        print(f"{kind:10} mean {statistics.geometric_mean(ratios.values()):.2f}  worst {min(ratios.values()):.2f}")
    ratios = {case: ratio for group in speedups.values() for case, ratio in group.items()}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"against the fastest of {','.join(rivals)}: mean {mean:.2f}x, worst {ratios[worst]:.2f}x ({worst})")


def race(layers: list[Conv], rivals: list[str], rounds: int, seconds: float) -> None:
    """A time is the least over the rounds. A speed-up is the median of each round's own, so that drift cancels."""
    timers: dict[str, Timer] = {"atrous": time_atrous}
    timers |= {name: time_onednn if name == "onednn" else python_timer(name) for name in rivals}
    speedups: dict[str, dict[str, float]] = defaultdict(dict)
    print(f"{'milliseconds':26}", *(f"{name:>9}" for name in timers), f"{'peer GF/s':>10}{'speed-up':>9}")
    for conv in layers:
        for which in PASSES:
            turns = [{who: timer(conv, which, seconds) for who, timer in timers.items()} for _ in range(rounds)]
            ms = {who: min(turn[who] for turn in turns) for who in timers}
            speedup = statistics.median(fastest_peer(turn) / turn["atrous"] for turn in turns)
            speedups[conv.kind][f"{conv.name} {which}"] = speedup
            times, rate = " ".join(f"{t:9.2f}" for t in ms.values()), conv.flops / fastest_peer(ms) / 1e6
            print(f"{conv.name:18}{which:8} {times}{rate:11.1f}{speedup:9.2f}", flush=True)
    summarize(speedups, rivals)
