"""Has AOTAutograd turn dynamo's graph into a forward and a backward graph, with the least saved between them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis
from torch._functorch import config
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from atrous._settings import Settings

from .decompose import DECOMPOSITIONS
from .graph import CompiledGraph
from .lower import is_view
from .region import Home
from .report import source_line
from .substitute import substitute


def _output_count(module: GraphModule) -> int:
    return len(module.graph.output_node().args[0])


def _is_elsewhere(module: GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder")
    devices = {value.device.type for value in values if isinstance(value, torch.Tensor)}
    return bool(devices) and "cpu" not in devices


def _save_what_reads(node: Node) -> None:
    for user in node.users:
        if is_view(user):
            _save_what_reads(user)
        elif user.op == "call_function" and user.meta.get("partitioner_tag") == "is_forward":
            user.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _partition(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    """Left to itself, the partitioner would compute values again from inputs that have since been overwritten."""
    for update in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        _save_what_reads(update.args[0])
    # An activation is computed again even for a filter gradient, which needs it in memory. That costs about the time
    # that it saves, and a third less is kept.
    with config.patch(ban_recompute_materialized_backward=False):
        return min_cut_rematerialization_partition(joint, inputs, **options)


def _is_weight(node: Node) -> bool:
    """Of an input of dynamo's graph. Dynamo takes a module's other tensors as static too, but they may be its state."""
    return (
        isinstance(node.meta["example_value"], torch.nn.Parameter) or "._buffers[" in node.meta["grapharg"].source.name
    )


def _weights(module: GraphModule, graph: GraphModule) -> set[Node]:
    """The inputs of the traced `graph` that are a module's parameters and buffers, but for those that it writes."""
    metadata, inputs = torch._guards.TracingContext.get().fw_metadata, graph.graph.find_nodes(op="placeholder")
    written = {len(metadata.tokens) + i for i, info in enumerate(metadata.input_info) if info.mutates_data}
    given = {PlainAOTInput(i): node for i, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    static = (inputs[i] for i in metadata.static_input_indices if i not in written)
    return {node for node in static if node.meta["desc"] in given and _is_weight(given[node.meta["desc"]])}


@contextlib.contextmanager
def _leaving_transforms(module: GraphModule) -> Iterator[None]:
    """A graph enters and leaves vmap, grad and jvp by nodes of its own, so a trace that fails may still be inside."""
    functorch, autograd = torch._C._functorch, torch._C._autograd
    depth, had_hooks = functorch.get_dynamic_layer_stack_depth(), autograd._saved_tensors_hooks_is_enabled()
    try:
        yield
    except Exception:
        functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
        if had_hooks:
            autograd._saved_tensors_hooks_enable()
        if any(getattr(node.target, "__name__", "") == "_enter_dual_level" for node in module.graph.nodes):
            with contextlib.suppress(RuntimeError):  # it failed outside that level
                torch._C._exit_dual_level(0)
        raise


def compile_graph(
    module: GraphModule, example_inputs: Sequence[Any], settings: Settings, freezing: bool
) -> Callable[..., Any]:
    users_outputs: list[int] = []  # how many of the forward graph's outputs are not just saved

    def partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
        users_outputs.append(num_fwd_outputs)
        return _partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)

    def forward(graph: GraphModule, _: Any) -> CompiledGraph:
        torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []  # or retain_graph=True may be refused
        count = users_outputs[-1] if users_outputs else _output_count(graph)
        homes = [Home.USER] * count + [Home.SAVED] * (_output_count(graph) - count)
        weights = _weights(module, graph) if freezing and not users_outputs else ()
        return CompiledGraph(graph, homes, False, settings, weights)

    def backward(graph: GraphModule, _: Any) -> Any:
        return torch._dynamo.disable(CompiledGraph(graph, [Home.EAGER] * _output_count(graph), True, settings))

    line = source_line(module.graph.output_node().prev)
    if _is_elsewhere(module):
        settings.report("a whole graph", "it is on another device", line)
        return module.forward
    try:
        with _leaving_transforms(module), substitute(module):
            return aot_module_simplified(
                module,
                example_inputs,
                forward,
                torch._dynamo.disable(backward),
                partition,
                DECOMPOSITIONS,
                keep_inference_input_mutations=True,
            )
    except RestartAnalysis:
        raise
    except Exception as error:
        settings.report("a whole graph", f"AOTAutograd could not trace it ({error})", line)
        return module.forward
