"""A region: nodes that run as one atrous program, which is compiled for the layouts that its inputs arrive in."""

import ctypes
import enum
import functools
import operator
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node, map_arg

from atrous import _native
from atrous._compile import Binding, Code
from atrous._settings import Settings

from .freeze import Frozen
from .hlo import MAX_RANK, Computation
from .lower import lower_node, parameter
from .report import metadata, source_line
from .specs import Spec, Specs
from .tensor import Tensor, where

OWN_BLOCK, IN_SLAB = -1, -2  # as in tensors.c
MOST_LAYOUTS = 8


class Home(enum.IntEnum):
    """Who reads a result, which decides its layout and its memory. The highest claim wins."""

    SAVED = 0  # the backward pass: any layout, in one slab with the rest
    PASSED = 1  # a later region: any layout, in a recycled block
    EAGER = 2  # PyTorch: eager's strides, in a recycled block
    USER = 3  # the user, who may resize it: eager's strides, in PyTorch's own memory


@dataclass(frozen=True)
class Variant:
    code: Code
    binding: Binding
    frozen: Frozen | None
    given: list[Spec]  # results that the caller allocates, and lists after the inputs
    picks: list[int]  # of the outputs, among the results that the binding made and then those
    checked: bool  # the binding's last result says whether the arguments were valid


@functools.cache
def _pytorchs_threads() -> list[int]:
    """PyTorch's workers spin long after each op, so threads of our own would compete with them."""
    library = ctypes.CDLL(str(Path(torch._C.__file__)))  # a lookup goes on to the libraries that it needs
    functions = library.torch_parallel_for, library.torch_get_num_threads
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


def _port(place: int, spec: Spec) -> list[int]:
    unused = [0] * (MAX_RANK - len(spec.shape))
    return [place, len(spec.shape), *spec.shape, *unused, *spec.strides, *unused]


class Region:
    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        fixed: list[int],
        outputs: dict[Node, Home],
        updates: list[Node],
        specs: Specs,
        settings: Settings,
    ) -> None:
        """`fixed` are places among the inputs. `updates` are copy_ nodes, which each overwrite an input."""
        self.nodes, self.inputs, self.outputs, self.updates = nodes, inputs, outputs, updates
        self.fixed, self.specs, self.settings = fixed, specs, settings
        self._variants: dict[tuple[Spec, ...], Variant | None] = {}
        self._latest: Variant | None = None

    def run(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        results = None if self._latest is None else self._call(self._latest, tensors)
        if results is not None:
            return results
        tensors = tuple(_readable(tensor) for tensor in tensors)
        layouts = tuple(map(Spec.of, tensors))
        variant = self._variants.pop(layouts) if layouts in self._variants else self._compile(layouts)
        self._variants[layouts] = self._latest = variant
        if len(self._variants) > MOST_LAYOUTS:
            self._variants.pop(next(iter(self._variants)), None)
        results = None if variant is None else self._call(variant, tensors)
        return self._run_in_pytorch(tensors) if results is None else results

    def _call(self, variant: Variant, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor] | None:
        given = [spec.empty() for spec in variant.given]
        code = variant.code if variant.frozen is None else variant.frozen.code_for(tensors)
        made = None if code is None else _native.call_on_tensors(code, variant.binding, [*tensors, *given])
        if made is None:
            return None
        if variant.checked and not made[-1].item():
            return self._run_in_pytorch(tensors)
        made += given
        return [made[i] for i in variant.picks]

    def _run_in_pytorch(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        values = {node: self.specs[node].conform(tensor) for node, tensor in zip(self.inputs, tensors, strict=True)}
        for node in self.nodes + self.updates:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(node.graph.owning_module)
                continue
            args, kwargs = map_arg((node.args, node.kwargs), lambda n: values[n] if n in values else self.specs[n])
            values[node] = node.target(*args, **kwargs)
        return [values[node] for node in self.outputs]

    def _compile(self, layouts: Sequence[Spec]) -> Variant | None:
        try:
            with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
                return self._bind(layouts)
        except MemoryError:
            raise
        except Exception as error:
            last = (self.nodes + self.updates)[-1]
            what = f"{len(self.nodes)} ops, up to {last.target}"
            self.settings.report(what, f"they did not compile ({error})", source_line(last))
            return None

    def _bind(self, layouts: Sequence[Spec]) -> Variant:
        hlo = Computation()
        values: dict[Node, Any] = {node: parameter(hlo, spec) for node, spec in zip(self.inputs, layouts, strict=True)}
        for node in self.nodes:
            hlo.metadata = metadata(node)
            values[node] = lower_node(hlo, node, self.specs, values.__getitem__)
        hlo.metadata = ""
        checks = [Tensor(hlo, name, torch.bool, (), ()) for name in hlo.checks]
        valid = functools.reduce(Tensor.__and__, checks) if checks else None

        results: list[tuple[Tensor, Spec, int]] = []  # each with its place in the call
        given: list[Spec] = []
        for node, home in self.outputs.items():
            x = values[node]
            x = x.storing(axis for axis, size in enumerate(x.shape) if not size)
            spec = self.specs[node].dense() if home >= Home.EAGER else Spec.packed(x.dtype, x.shape, x.order)
            place = {Home.USER: len(layouts) + len(given), Home.SAVED: IN_SLAB}.get(home, OWN_BLOCK)
            given += [spec] * (home == Home.USER)
            results.append((x, spec, place))
        pairs = []
        for update in self.updates:
            place, old = self.inputs.index(update.args[0]), values[update.args[0]]
            new = values[update.args[1]].to(old.dtype).expand(old.shape)
            pairs.append((len(results), place))
            results.append((new if valid is None else where(valid, new, old), layouts[place], place))
        if valid is not None:
            results.append((valid, Spec(torch.bool, (), ()), OWN_BLOCK))

        text = hlo.module([x.arranged(spec.order).typed for x, spec, _ in results])
        has_constants = any(data is not None for _, _, data in hlo.leaves)
        code = self.settings.compile(text, hlo.leaves if has_constants else [], pairs, self.fixed)
        ports = [*enumerate(layouts), *((place, spec) for _, spec, place in results)]
        packed = array("q", [number for port in ports for number in _port(*port)]).tobytes()
        binding = _native.bind_tensors(code, packed, torch.Tensor.__dlpack_c_exchange_api__, _pytorchs_threads())
        made = [i for i, (_, _, place) in enumerate(results) if place < 0]
        ranks = {number: rank for rank, number in enumerate(made)}
        picks = [ranks.get(i, len(made) + results[i][2] - len(layouts)) for i in range(len(self.outputs))]
        frozen = Frozen(code, binding, self.fixed) if self.fixed else None
        return Variant(code, binding, frozen, given, picks, valid is not None)


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if Spec.of(tensor).is_packed and not tensor._is_zerotensor() else tensor.clone()
