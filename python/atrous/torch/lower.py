"""Lowers one node of a traced graph: by its entry in the table of ops, or else by PyTorch's decomposition of it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from atrous._native import UnsupportedError

from .hlo import Computation
from .ops import LOWERINGS, Call
from .specs import Spec, Specs, foreign_part
from .tensor import Tensor, full, named

PLACEMENT = {"memory_format", "layout", "device", "pin_memory", "non_blocking"}  # the result's Spec says as much
DEEPEST_DECOMPOSITION = 8


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return (
        node.op == "get_attr"
        or getattr(node.target, "is_view", False)
        or node.target is torch.ops.aten._unsafe_view.default
    )


def parameter(hlo: Computation, spec: Spec) -> Tensor:
    order = spec.order
    return Tensor(
        hlo, hlo.parameter(spec.dtype, tuple(spec.shape[axis] for axis in order)), spec.dtype, spec.shape, order
    )


def constant(hlo: Computation, tensor: torch.Tensor) -> Tensor:
    elements = tensor.detach().contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
    name = hlo.parameter(tensor.dtype, tuple(tensor.shape), elements)
    return named(hlo, name, tensor.dtype, tensor.shape, range(tensor.ndim))


def lower_node(hlo: Computation, node: Node, specs: Specs, value_of: Callable[[Node], Any], depth: int = 0) -> Any:
    """Returns a Tensor or a list of them. Any exception means that atrous does not take the node."""
    for value in (*node.all_input_nodes, node):
        if foreign := foreign_part(specs[value]):
            raise UnsupportedError(foreign.why)
    if node.op == "get_attr":
        return constant(hlo, operator.attrgetter(node.target)(node.graph.owning_module))
    args, kwargs = map_arg((node.args, node.kwargs), lambda n: specs[n] if specs.is_number(n) else value_of(n))
    op, expected = node.target, specs[node]
    if op is operator.getitem:
        return args[0][args[1]]
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        raise UnsupportedError("atrous has no such op")
    lowering = LOWERINGS.get(op) or LOWERINGS.get(op.overloadpacket)
    if torch.Tag.nondeterministic_seeded in op.tags and not lowering:
        raise UnsupportedError("PyTorch draws the random numbers")

    if lowering and isinstance(expected, Spec) and 0 in expected.shape:
        return full(hlo, expected.dtype, expected.shape, 0)
    if lowering:
        first = node.args[0] if node.args and isinstance(node.args[0], Node) else None
        call = Call(
            hlo,
            expected,
            first=None if first is None else specs[first],
            first_is_fresh=first is not None and first.op != "placeholder" and not is_view(first),
            only_first=all(user.target is operator.getitem and user.args[1] == 0 for user in node.users),
            only_returned=not depth and all(user.op == "output" for user in node.users),
        )
        return _as_expected(lowering(call, *args, **{k: v for k, v in kwargs.items() if k not in PLACEMENT}), expected)
    if op not in decomposition_table or depth == DEEPEST_DECOMPOSITION:
        raise UnsupportedError(f"atrous has no lowering for {op}")
    described, tree = tree_flatten(map_arg((node.args, dict(node.kwargs)), specs.__getitem__))
    tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
    graph = _decompose(op, tree, tuple(described), repr(described))
    return _as_expected(_lower_graph(hlo, graph, tensors, depth + 1), expected)


def _as_expected(value: Any, expected: Any) -> Any:
    if isinstance(expected, list):
        return [_as_expected(*pair) for pair in zip(value, expected, strict=True)]
    if expected is None or value is None:
        return None
    assert value.shape == expected.shape, f"the result would be {value.shape}, not {expected.shape}"
    return value.to(expected.dtype)


@functools.lru_cache(1024)
def _decompose(op: Any, tree: Any, leaves: tuple[Any, ...], spelling: str) -> GraphModule:
    """`spelling` tells apart numbers that are equal, such as 1 and 1.0."""

    def decomposed(*tensors: torch.Tensor) -> Any:
        rest = iter(tensors)
        args, kwargs = tree_unflatten([next(rest) if isinstance(leaf, Spec) else leaf for leaf in leaves], tree)
        result = decomposition_table[op](*args, **kwargs)
        if result is NotImplemented:
            raise UnsupportedError(f"atrous has no lowering for {op}")
        return tuple(result) if isinstance(result, tuple) else result  # a named tuple would be traced as a call

    with (
        FakeTensorMode(),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch._dispatch.python.enable_python_dispatcher(),
    ):
        return make_fx(decomposed)(*(leaf.empty() for leaf in leaves if isinstance(leaf, Spec)))


def _lower_graph(hlo: Computation, module: GraphModule, arguments: Sequence[Tensor], depth: int) -> Any:
    specs, given = Specs({}), iter(arguments)
    values: dict[Node, Any] = {}
    *nodes, output = module.graph.nodes
    for node in nodes:
        values[node] = (
            next(given) if node.op == "placeholder" else lower_node(hlo, node, specs, values.__getitem__, depth)
        )
    return map_arg(output.args[0], values.__getitem__)


def refusal(node: Node, specs: Specs) -> str | None:
    """Why atrous does not take the node, if it does not. It finds out by lowering it alone."""
    hlo = Computation()

    def stand_in(spec: Any) -> Any:
        if isinstance(spec, list):
            return [stand_in(item) for item in spec]
        return parameter(hlo, spec.dense()) if isinstance(spec, Spec) else spec

    try:
        lower_node(hlo, node, specs, lambda operand: stand_in(specs[operand]))
    except UnsupportedError as error:
        return str(error)
    except Exception as error:
        return f"atrous does not take this form of it ({type(error).__name__}: {error})"
    return None
