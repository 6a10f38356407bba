"""Finds what one device runs, in a module for many.

The body of a shard_map is that already. For a sharded jit only XLA's partitioner knows it, and XLA shows that stage of
its work only in a dump. So the module is compiled once for the dump, which then becomes the body of a shard_map."""

import copy
import itertools
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend import mlir

from .mlir import Block, Op, blocks_of, callee_of, func, functions_of, ir, ops_of, sdy, walk

MESH, BODY = "atrous_devices", "atrous_per_device"
Compile = Callable[[Any, Any], Any]  # of a module, with options


def split(module: Op) -> tuple[list[Block], list[Op]]:
    """The blocks that have one device's shapes, and the plain ops outside them."""
    functions, top = functions_of(module), ops_of(blocks_of(module)[0])
    meshes = {op.attributes["sym_name"].value: op.attributes["mesh"] for op in top if op.name == "sdy.mesh"}
    bodies, rest, seen = [], [], set()

    def visit(op: Op, manual: set[str]) -> None:
        if op.name == "sdy.manual_computation":
            axes = sdy.ManualAxesAttr(op.attributes["manual_axes"])
            manual = manual | {axes[i] for i in range(len(axes))}
            if _axes(op, meshes) <= manual:
                bodies.extend(blocks_of(op))
                return
        if (callee := callee_of(op)) and callee not in seen:
            seen.add(callee)
            visit(functions[callee], manual)
        elif not callee and not blocks_of(op):
            rest.append(op)
        for block in blocks_of(op):
            for inner in ops_of(block):
                visit(inner, manual)

    visit(functions["main"], set())
    return bodies, rest


def _axes(computation: Op, meshes: dict[str, Any]) -> set[str]:
    """Those of its mesh that have more than one device."""
    lists = (sdy.TensorShardingPerValueAttr(computation.attributes[name]) for name in ("in_shardings", "out_shardings"))
    named = [sdy.TensorShardingAttr(one).mesh_or_ref for each in lists for one in each.shardings]
    axes = [axis for mesh in named for axis in sdy.MeshAttr(meshes.get(getattr(mesh, "value", ""), mesh)).axes]
    return {axis.name for axis in map(sdy.MeshAxisAttr, axes) if axis.size > 1}


def _partitioned(module: Any, options: Any, uncached: Compile) -> Any:
    options = copy.deepcopy(options)
    with tempfile.TemporaryDirectory() as folder:
        options.env_option_overrides += [
            ("xla_dump_to", folder),
            ("xla_dump_hlo_pass_re", "spmd-partitioning"),
            ("xla_dump_hlo_as_proto", True),
            ("xla_enable_rgv3_materialization", False),  # lists the devices of each collective
            ("xla_backend_optimization_level", 0),
        ]
        uncached(module, options)
        (dump,) = Path(folder).glob("*after_spmd-partitioning*.hlo.pb")
        proto = dump.read_bytes()
    # The module is the first field: a tag, and its length in digits of 7 bits.
    start = next(i for i in itertools.count(1) if proto[i] < 128) + 1
    length = sum((digit & 127) << 7 * i for i, digit in enumerate(proto[1:start]))
    new = ir.Module.parse(mlir.hlo_to_stablehlo(proto[start : start + length]))
    if any(op.name == "sdy.mesh" for op in ops_of(new.body)):
        raise NotImplementedError("a collective is given by a mesh, whose order of devices is lost on the way from HLO")
    return new


def _items(sharding: str, count: int) -> list[str]:
    """Of a tuple's sharding, "{{...}, {...}}"."""
    if not sharding.startswith("{{"):
        return [sharding] * count
    depths = list(itertools.accumulate((c == "{") - (c == "}") for c in sharding))
    starts = [i for i, c in enumerate(sharding) if c == "{" and depths[i] == 2]
    return [sharding[start : depths.index(1, start) + 1] for start in starts]


def _tiles(sharding: str, rank: int, devices: int) -> Any:
    """For each axis of an array and each device, the number of the tile that the device holds."""
    if sharding == "{replicated}":
        return np.zeros((rank, devices), int)
    if "unreduced" in sharding:
        raise NotImplementedError("an argument or a result is unreduced")
    found = re.match(r"{devices=\[(.*?)\]<=\[(.*?)\](?:T\((.*?)\))?", sharding)
    if not found:
        raise NotImplementedError(f"the sharding {sharding} is not on a mesh")
    counts, dims, order = ([int(n) for n in re.findall(r"\d+", text or "")] for text in found.groups())
    holders = np.arange(devices).reshape(dims).transpose(order or range(len(dims)))
    return np.array(np.unravel_index(holders.argsort(axis=None), counts)[:rank])


def _in_shardy(shardings: list[str], types: list[Any], devices: int) -> tuple[Op, list[Any]]:
    """A mesh, and XLA's shardings in terms of it. Along an axis of the mesh, each tile's number is linear."""
    arrays = [_tiles(text, its.rank, devices) for text, its in zip(shardings, types, strict=True)]
    tiles, sizes, stride = np.concatenate(arrays), {}, 1
    while stride < devices:
        ends = (
            n for n in itertools.count(2) if n * stride >= devices or any(tiles[:, n * stride] != n * tiles[:, stride])
        )
        sizes[stride] = next(ends)
        stride *= sizes[stride]
    rebuilt = sum(np.outer(tiles[:, s], np.arange(devices) // s % size) for s, size in sizes.items())
    if stride != devices or not np.array_equal(tiles, rebuilt):
        raise NotImplementedError("the shardings have no mesh in common")

    def axes(tile: Any) -> str:
        return "{" + ", ".join(f'"by{s}"' for s in sorted(sizes, key=lambda s: -tile[s]) if tile[s]) + "}"

    mesh = ", ".join(f'"by{s}"={sizes[s]}' for s in reversed(sizes))
    parsed = [ir.Attribute.parse(f"#sdy.sharding<@{MESH}, [{', '.join(map(axes, array))}]>") for array in arrays]
    return ir.Operation.parse(f"sdy.mesh @{MESH} = <[{mesh}]>").operation, parsed


def _with_shardings(function: Op, name: str, shardings: list[Any]) -> Any:
    olds = function.attributes[name] if name in function.attributes else [[]] * len(shardings)
    kept = [{entry.name: entry.attr for entry in old if entry.name != "mhlo.sharding"} for old in olds]
    return ir.ArrayAttr.get([ir.DictAttr.get(k | {"sdy.sharding": s}) for k, s in zip(kept, shardings, strict=True)])


def per_device(module: Any, options: Any, uncached: Compile) -> Any:
    """A module of the same type, which is one shard_map. It changes `options` to suit.

    It raises NotImplementedError if no shard_map has the same shardings."""
    whole = functions_of(module.operation)["main"]
    if not all(isinstance(its, ir.RankedTensorType) for its in whole.attributes["function_type"].value.inputs):
        raise NotImplementedError("it has ordered effects")
    new = _partitioned(module, options, uncached)
    attributes, part = new.operation.attributes, functions_of(new.operation)["main"]
    outer, inner = whole.attributes["function_type"].value, part.attributes["function_type"].value
    texts = [text.value for text in attributes["mhlo.spmd_parameters_shardings"]] if outer.inputs else []
    texts += _items(attributes["mhlo.spmd_output_sharding"].value, len(outer.results))
    mesh, shardings = _in_shardy(
        texts, [*outer.inputs, *outer.results], options.executable_build_options.num_partitions
    )
    ins, outs = shardings[: len(outer.inputs)], shardings[len(outer.inputs) :]

    for op in walk(new.operation):
        for name in [name for name in op.attributes if name in ("mhlo.sharding", "arg_attrs", "res_attrs")]:
            del op.attributes[name]
    for name in list(attributes):
        del attributes[name]
    for name in module.operation.attributes:
        attributes[name] = module.operation.attributes[name]
    part.attributes["sym_name"] = ir.StringAttr.get(BODY)
    part.attributes["sym_visibility"] = ir.StringAttr.get("private")
    mesh.clone(ir.InsertionPoint.at_block_begin(new.body))

    main = func.FuncOp("main", outer, ip=ir.InsertionPoint(new.body))
    main.attributes["arg_attrs"] = _with_shardings(whole, "arg_attrs", ins)
    main.attributes["res_attrs"] = _with_shardings(whole, "res_attrs", outs)
    axes = [ir.StringAttr.get(sdy.MeshAxisAttr(axis).name) for axis in sdy.MeshAttr(mesh.attributes["mesh"]).axes]
    with ir.InsertionPoint(main.add_entry_block()):
        lists = map(sdy.TensorShardingPerValueAttr.get, (ins, outs))
        manual = sdy.ManualComputationOp(outer.results, main.arguments, *lists, sdy.ManualAxesAttr.get(axes))
        func.ReturnOp(manual.results)
    block = ir.Block.create_at_start(manual.regions[0], inner.inputs)
    with ir.InsertionPoint(block):
        sdy.ReturnOp(func.CallOp(inner.results, BODY, list(block.arguments)).results)
    options.executable_build_options.use_shardy_partitioner = True
    return new
