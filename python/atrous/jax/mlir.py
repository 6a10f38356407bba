"""Small helpers over MLIR's Python bindings."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from jax.extend.mlir import ir as bindings
from jax.extend.mlir import passmanager
from jax.extend.mlir.dialects import func as func_dialect
from jax.extend.mlir.dialects import sdy as sdy_dialect

ir: Any = bindings  # their stubs leave out much that is there
func: Any = func_dialect
sdy: Any = sdy_dialect
Op: TypeAlias = Any
Value: TypeAlias = Any
Block: TypeAlias = Any
Functions = dict[str, Op]


def ops_of(block: Block) -> list[Op]:
    return [op.operation for op in block.operations]


def blocks_of(op: Op) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def walk(op: Op) -> Iterator[Op]:
    """The op, and all that is nested in it."""
    yield op
    for block in blocks_of(op):
        for inner in ops_of(block):
            yield from walk(inner)


def functions_of(module: Op) -> Functions:
    return {op.attributes["sym_name"].value: op for op in ops_of(blocks_of(module)[0]) if op.name == "func.func"}


def callee_of(op: Op) -> str | None:
    attribute = {"func.call": "callee", "stablehlo.composite": "decomposition"}.get(op.name)
    return attribute and op.attributes[attribute].value


def maker_of(value: Value) -> Op | None:
    """None for a block's argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def reads_of(op: Op) -> list[Value]:
    """Its operands, and what its regions use from outside."""
    reads = list(op.operands)
    for block in blocks_of(op):
        inside = set(block.arguments)
        for inner in ops_of(block):
            reads += [value for value in reads_of(inner) if value not in inside]
            inside.update(inner.results)
    return reads


def copy_ops(ops: Iterable[Op], place: Any, values: dict[Value, Value]) -> list[Op]:
    """`values` has what the copies read in place of what the ops do. Their results are added to it."""
    copies = []
    for op in ops:
        copies.append(op.clone(place).operation)
        for inner in walk(copies[-1]):
            for i, operand in enumerate(inner.operands):
                if operand in values:
                    inner.operands[i] = values[operand]
        values.update(zip(op.results, copies[-1].results, strict=True))
    return copies


def copy_module(module: Any) -> Any:
    new = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        new.operation.attributes[name] = module.operation.attributes[name]
    for op in ops_of(module.body):
        op.clone(ir.InsertionPoint(new.body))
    return new


def run_passes(module: Any, passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)


def source_line(op: Op) -> str:
    """JAX lists the user's frames, from the innermost out."""
    found = re.search(r'"([^"]+)":(\d+):', str(op.location))
    return ":".join(found.groups()) if found else "in JAX's own code"
