"""Exports a model as an object file. Its weights become constants, and every op must be one that atrous takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_export_module
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_leaves_with_path

from atrous._compile import Destination, compile_code
from atrous._export import Path, as_arguments, check_options, name_of, named_leaves
from atrous._native import UnsupportedError

from .decompose import DECOMPOSITIONS
from .hlo import Computation
from .lower import constant, lower_node
from .report import metadata, source_line
from .specs import Specs
from .substitute import Substituting
from .tensor import named


class _ThroughData(TorchFunctionMode):  # type: ignore[misc]
    """torch.export loses track of a tensor's `.data`, and drops an assignment to it in silence."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.Tensor.data.__set__:
            raise UnsupportedError("atrous cannot export an assignment to a tensor's .data")
        return (torch.Tensor.detach if func == torch.Tensor.data.__get__ else func)(*args, **kwargs or {})


def export(model: torch.nn.Module, example_args: Any, path: Path, **options: Any) -> None:
    """Writes `path`.o and `path`.h, for a model in eval mode and for tensors of the examples' shapes and types.

    Buffers are row-major, whatever the examples' strides. The object runs only on CPUs like this one, unless `cpu`
    names another, such as "x86-64-v3"; `atrous --help` lists them. The other options are `target`, `cores`, `exact`,
    `strategy` and `threads`."""
    check_options(options)
    args = as_arguments(example_args)
    with torch.no_grad():
        with Substituting(), _ThroughData():
            program = torch.export.export(model, _each_its_own(args))
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.item.default):
            raise UnsupportedError(f"{source_line(node)}: atrous cannot export item: keep the value in a tensor")
        inputs = _inputs(program, args)
        graph, signature = aot_export_module(
            program.graph_module,
            [value for value, _ in inputs],
            trace_joint=False,
            dynamic_shapes=False,
            decompositions=DECOMPOSITIONS,
        )
    for written in (signature.buffers_to_mutate | signature.user_inputs_to_mutate).values():
        spec = program.graph_signature.input_specs[signature.user_inputs.index(written)]
        what = f"{spec.target}: is the model in eval mode?" if spec.target else f"the argument {spec.arg.name}"
        line = source_line(graph.graph.output_node().args[0][0])
        raise UnsupportedError(f"{line}: atrous cannot export a write to {what}")
    hlo, results = _lower(graph, inputs)
    outputs = program.call_spec.out_spec.unflatten(range(len(results)))
    names = [name_of(keys) for keys, i in tree_leaves_with_path(outputs) if results[i] is not None]
    text = hlo.module([x.arranged(range(x.rank)).typed for x in results if x is not None])
    compile_code(text, hlo.leaves, destination=Destination(path, _argument_names(model, args), names), **options)


def _each_its_own(args: tuple[Any, ...]) -> Any:
    """One tensor that is given twice would be traced as one argument."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), args)


def _inputs(program: ExportedProgram, args: tuple[Any, ...]) -> list[tuple[Any, bool]]:
    """For each of the graph's inputs: its value, and whether it is a weight."""
    given, weights = iter(tree_leaves(_each_its_own(args))), {**program.state_dict, **program.constants}
    return [
        (next(given), False) if spec.kind == InputKind.USER_INPUT else (weights[spec.target].detach(), True)
        for spec in program.graph_signature.input_specs
    ]


def _argument_names(model: torch.nn.Module, args: tuple[Any, ...]) -> list[str]:
    leaves = named_leaves(model.forward, args, tree_leaves_with_path)
    return [name for name, leaf in leaves if isinstance(leaf, torch.Tensor)]


def _lower(module: GraphModule, inputs: Sequence[tuple[Any, bool]]) -> tuple[Computation, list[Any]]:
    """Returns a Tensor for each of the graph's outputs, or None where it is no tensor."""
    for check in (torch.ops.aten._assert_tensor_metadata.default, torch.ops.aten._assert_async.msg):
        for node in module.graph.find_nodes(op="call_function", target=check):  # an object cannot raise its error
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    hlo, specs, given = Computation(), Specs({}), iter(inputs)
    values: dict[Node, Any] = {}
    *nodes, output = module.graph.nodes
    for node in nodes:
        try:
            if node.op != "placeholder":
                hlo.metadata = metadata(node)
                values[node] = lower_node(hlo, node, specs, values.__getitem__)
                continue
            value, is_weight = next(given)
            if is_weight and node.users:
                values[node] = constant(hlo, value)
            elif not is_weight and isinstance(value, torch.Tensor):
                name = hlo.parameter(value.dtype, tuple(value.shape))
                values[node] = named(hlo, name, value.dtype, value.shape, range(value.ndim))
        except MemoryError:
            raise
        except Exception as error:
            what = getattr(node.target, "__name__", node.target)
            raise UnsupportedError(f"{source_line(node)}: atrous cannot export {what}: {error}") from error
    hlo.metadata = ""
    return hlo, [values[node] if isinstance(node, Node) else None for node in output.args[0]]
