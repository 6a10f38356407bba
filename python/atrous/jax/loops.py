"""Does for a loop that is cut what XLA can no longer do, since it cannot see into a custom call: hoists what is
invariant, and finds what to update in place."""

from collections.abc import Container, Iterator

from .mlir import Functions, Op, Value, blocks_of, callee_of, ir, maker_of, ops_of, reads_of, walk
from .work import UPDATES


def hoist(loop: Op, pinned: Container[Op]) -> None:
    """Moves before the loop each op of its body that reads the same values in every turn, unless it is pinned."""
    _, body = blocks_of(loop)
    *ops, end = ops_of(body)
    state = list(zip(loop.operands, body.arguments, end.operands, strict=True))
    firsts = {current: first for first, current, following in state if current == following}
    varying = {current for current in body.arguments if current not in firsts}
    for op in ops:
        if op in pinned or not varying.isdisjoint(reads_of(op)):
            varying.update(op.results)
            continue
        op.move_before(loop)
        for inner in walk(op):
            for i, operand in enumerate(inner.operands):
                inner.operands[i] = firsts.get(operand, operand)


def earlier_versions(value: Value, functions: Functions) -> Iterator[Value]:
    """The arrays of which the value is an update, nearest first. Some may be in a branch."""
    op = maker_of(value)
    if op is None:
        return
    k, sources = ir.OpResult(value).result_number, []
    if op.name in UPDATES or op.name == "stablehlo.while":
        sources = [op.operands[k]]
    elif op.name in ("stablehlo.case", "stablehlo.if"):
        sources = [ops_of(branch)[-1].operands[k] for branch in blocks_of(op)]
    elif callee := callee_of(op):
        (body,) = blocks_of(functions[callee])
        passed, returned = dict(zip(body.arguments, op.operands, strict=True)), ops_of(body)[-1].operands[k]
        sources = [passed[inner] for inner in (returned, *earlier_versions(returned, functions)) if inner in passed]
    for source in sources:
        yield source
        yield from earlier_versions(source, functions)
