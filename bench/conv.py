"""A convolution layer: its shapes, its module text, and the table that lists such layers."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

PASSES = ("forward", "input", "filter")
OPERANDS = {"forward": ("x", "w", "dy"), "input": ("w", "dy", "x"), "filter": ("x", "dy", "w")}  # then the result
Dims = tuple[int, ...]


def commas(numbers: Dims) -> str:
    return ",".join(map(str, numbers))


@dataclass(frozen=True)
class Conv:
    name: str
    kind: str  # its class in the table
    batch: int
    size: Dims
    features_in: int
    features_out: int
    kernel: Dims
    stride: int
    dilation: int
    padding: str
    groups: int
    channels_first: bool = False
    dtype: str = "f32"

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * self.dilation + 1 for k in self.kernel]

    @property
    def out_size(self) -> Dims:
        starts = (n if self.padding == "SAME" else n - s + 1 for n, s in zip(self.size, self.spans, strict=True))
        return tuple(math.ceil(n / self.stride) for n in starts)

    @property
    def pads(self) -> list[tuple[int, int]]:
        axes = zip(self.size, self.out_size, self.spans, strict=True)
        totals = (max((out - 1) * self.stride + span - n, 0) for n, out, span in axes)
        return [(total // 2, total - total // 2) for total in totals]

    @property
    def shapes(self) -> dict[str, Dims]:
        def image(size: Dims, features: int) -> Dims:
            return (self.batch, features, *size) if self.channels_first else (self.batch, *size, features)

        i, o = self.features_in, self.features_out
        last = (i, o // i) if self.kind == "depthwise" else (i // self.groups, o)
        return {"x": image(self.size, i), "w": (*self.kernel, *last), "dy": image(self.out_size, o)}

    @property
    def flops(self) -> int:
        """Two for each multiply-add of the direct algorithm, padding included."""
        outputs = self.batch * math.prod(self.out_size) * self.features_out
        return 2 * outputs * math.prod(self.kernel) * self.features_in // self.groups

    def module(self, which: str) -> str:
        """The text of one pass."""
        a, b, result = OPERANDS[which]
        suffix = "" if which == "forward" else f"-backprop-{which}"
        types = {name: f"{self.dtype}[{commas(dims)}]" for name, dims in self.shapes.items()}
        spatial, depthwise = "DHW"[-self.rank :], self.kind == "depthwise"
        fields = [
            f"{'depthwise-conv' if depthwise else 'conv'}{suffix}({a}, {b})",
            f"strides={{{commas((self.stride,) * self.rank)}}}",
            f"dilations={{{commas((self.dilation,) * self.rank)}}}",
            f"padding={self.padding}",
            f"data_format=NC{spatial}" if self.channels_first else f"data_format=N{spatial}C",
            *([] if depthwise else [f"groups={self.groups}"]),
        ]
        return f"""HloModule layer

ENTRY main {{
  {a} = {types[a]} parameter(0)
  {b} = {types[b]} parameter(1)
  ROOT {which} = {types[result]} {", ".join(fields)}
}}
"""


def read_layers(path: Path) -> list[Conv]:
    return [
        Conv(
            name=row["name"],
            kind=row["class"],
            batch=int(row["batch"]),
            size=tuple(map(int, row["size"].split("x"))),
            features_in=int(row["in"]),
            features_out=int(row["out"]),
            kernel=tuple(map(int, row["kernel"].split("x"))),
            stride=int(row["stride"]),
            dilation=int(row["dilation"]),
            padding=row["padding"].upper(),
            groups=int(row["groups"]),
        )
        for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), delimiter="\t")
    ]
