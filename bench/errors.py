"""Searches for the worst f32 error of each layer's passes, on inputs of several kinds, against the same sums in f64."""

import dataclasses
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import peers
from conv import OPERANDS, PASSES, Conv, Dims
from nets import Tensor

Draw = Callable[[np.random.Generator, Dims], Tensor]


def normal(rng: np.random.Generator, dims: Dims) -> Tensor:
    return rng.standard_normal(dims)


def sparse(rng: np.random.Generator, dims: Dims) -> Tensor:
    return rng.standard_normal(dims) * (rng.random(dims) < 0.01)


def heavy(rng: np.random.Generator, dims: Dims) -> Tensor:
    return rng.standard_cauchy(dims)


def offset(rng: np.random.Generator, dims: Dims) -> Tensor:
    return 100 + rng.standard_normal(dims)


def balanced(rng: np.random.Generator, dims: Dims) -> Tensor:
    """A filter whose taps add up to zero, as an edge detector's do."""
    w = rng.standard_normal(dims)
    return w - w.mean(tuple(range(w.ndim - 2)), keepdims=True) if np.prod(dims[:-2]) > 1 else w


KINDS: dict[str, dict[str, Draw]] = {  # any other operand is normal
    "normal": {},
    "sparse": {"x": sparse, "dy": sparse},
    "heavy-tailed": {"x": heavy, "dy": heavy, "w": heavy},
    "large mean": {"x": offset, "dy": offset},
    "large mean, balanced w": {"x": offset, "w": balanced},
}


def run(conv: Conv, which: str, arguments: list[Tensor], *flags: str) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"argument{i}.npy") for i in range(len(arguments))]
        for path, argument in zip(paths, arguments, strict=True):
            np.save(path, argument.astype("f8" if conv.dtype == "f64" else "f4"))
        command: peers.Command = [peers.ATROUS, "run", "-", *paths, "--out", folder, *flags]
        subprocess.run(command, input=conv.module(which), text=True, check=True)
        return np.load(Path(folder, "0.npy"))


def errors(layers: list[Conv], kind: str) -> Iterator[tuple[float, float, str]]:
    """For each pass: its errors by default and with --exact, as shares of its largest result, and its name."""
    rng = np.random.default_rng(0)
    for conv in layers:
        for which in PASSES:
            arguments = [
                KINDS[kind].get(name, normal)(rng, conv.shapes[name]).astype("f4") for name in OPERANDS[which][:2]
            ]
            right = run(dataclasses.replace(conv, dtype="f64"), which, arguments, "--exact")
            default, exact = (abs(run(conv, which, arguments, *flags) - right).max() for flags in ([], ["--exact"]))
            yield default / abs(right).max(), exact / abs(right).max(), f"{conv.name} {which}"


def report(layers: list[Conv]) -> None:
    for kind in KINDS:
        found = list(errors(layers, kind))
        default, _, name = max(found)
        print(f"{kind:22} {default:.0e} in {name:26} with --exact {max(row[1] for row in found):.0e}", flush=True)
