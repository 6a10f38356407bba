"""The back end of `torch.compile(model, backend="atrous")`, which PyTorch finds through an entry point.

trace.py      has AOTAutograd make a forward and a backward graph of ATen ops
graph.py      gives such a graph a plan for each set of sizes
partition.py  cuts it around what atrous does not take
region.py     compiles and calls each part
lower.py      turns a node into HLO, by the table in ops/
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from atrous._settings import Settings

from .trace import compile_graph

__all__ = ["backend"]


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """docs/pytorch.md lists the options. A `mode` tunes inductor, and changes nothing here."""
    return compile_graph(graph, example_inputs, Settings("PyTorch", options or {}))
