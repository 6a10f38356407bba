"""Cuts a block into regions, around the ops that atrous does not take.

Those run as early as they can. Every other op goes in the latest region that can take it, so there are few regions and
little passes between them. The library's own reader says what it takes."""

import re
from collections.abc import Hashable, Mapping

from atrous import _native
from atrous._settings import Settings

from .loops import hoist
from .mlir import (
    Block,
    Functions,
    Op,
    Value,
    blocks_of,
    callee_of,
    copy_ops,
    ir,
    maker_of,
    ops_of,
    reads_of,
    source_line,
)
from .region import call_in_place_of, inputs_of, text_of
from .work import Meter, elements_of

CONTROL = {"stablehlo.while", "stablehlo.case", "stablehlo.if", "sdy.manual_computation"}
REMADE = {"stablehlo.constant", "stablehlo.iota", "stablehlo.broadcast_in_dim"}  # by each region that reads them
ON_TUPLES = {"stablehlo.tuple", "stablehlo.get_tuple_element"}  # no tuple is passed to a region, or from one
LARGEST_CONSTANT = 4096  # elements; more are passed as an argument, and not through text
UNSTABLE_SORT = re.compile(r'"stablehlo.sort"\([^)]*,.*is_stable = false')  # of several arrays
TIES = "it is not stable, so only XLA knows its order of ties"
NO_REASON = " "  # a reason that is not reported: the op computes nothing, or is already a call of ours


class Cutter:
    def __init__(self, functions: Functions, settings: Settings, even_tiny: bool) -> None:
        self.functions, self.settings, self.even_tiny = functions, settings, even_tiny
        self.calls = 0
        self._meter = Meter(functions)
        self._refusals: dict[Hashable, str] = {}

    def cut(self, block: Block, overwritten: Mapping[int, int], loop: Op = None) -> None:
        """`overwritten` has, for a result of the block, the argument whose buffer it will be given. `loop` is the one
        whose body it is, if any."""
        refused = self._sort_out(block)
        for op, why in refused.items():
            if op.name in CONTROL:
                self._cut_inside(op)
            elif why != NO_REASON:
                self.settings.report(_title(op), why, source_line(op))
        if loop is not None:
            hoist(loop, refused)
        lookups = [op for first in refused if first.name == "stablehlo.convert" for op in self._up_to_lookup(first)]
        left = _with_own_copies([*refused, *lookups])
        *ops, end = ops_of(block)
        left.update(op for op in ops if op.name == "stablehlo.constant")
        stages = _stages(ops, left)
        for op in sorted(ops, key=lambda op: (stages[op], op in left)):
            op.move_before(end)
        regions: dict[int, list[Op]] = {}
        for op in ops:
            if op not in left:
                regions.setdefault(stages[op], []).append(op)
        for stage in sorted(regions, reverse=True):
            overwrites = {end.operands[i]: block.arguments[k] for i, k in overwritten.items()}
            self._replace(regions[stage], overwrites)

    def first_refusal(self, op: Op) -> tuple[str, str, str] | None:
        """The innermost op in this one that atrous does not take: what it is, why not, and its source line."""
        for block in blocks_of(op):
            for inner, why in self._sort_out(block).items():
                if inner.name in CONTROL and (found := self.first_refusal(inner)):
                    return found
                if why not in (NO_REASON, TIES):
                    return _title(inner), why, source_line(inner)
        return None

    def _cut_inside(self, op: Op) -> None:
        for i, block in enumerate(blocks_of(op)):
            if op.name == "stablehlo.while" and i == 1:
                self.cut(block, {k: k for k in range(len(op.operands))}, op)
            else:
                self.cut(block, {})

    def _up_to_lookup(self, convert: Op) -> list[Op]:
        """The ops from a conversion to a gather or slice that reads little of it, as in a quantized embedding, or
        none. If they all stay in XLA, it converts only what is read."""
        ops, value, size = [], convert.result, elements_of(convert.result)
        while len(uses := list(value.uses)) == 1:
            op = uses[0].owner.operation
            work = self._meter.total([op])
            if op.block != convert.block or len(op.results) != 1 or work.convolves or work.elements > size:
                break
            ops.append(op)
            value = op.result
            if elements_of(value) != size:
                return ops if op.name != "stablehlo.dot_general" and 0 < work.elements < size else []
        return []

    def _sort_out(self, block: Block) -> dict[Op, str]:
        """Returns the ops that are left to XLA, and why. A call that we cannot take whole is inlined."""
        waiting, left = ops_of(block)[-2::-1], {}
        takes_all = not self._ask([op for op in reversed(waiting) if not _is_large_constant(op)])
        while waiting:
            op = waiting.pop()
            why = "" if takes_all or op.name == "stablehlo.constant" else self._refusal(op)
            if why and callee_of(op):
                waiting += reversed(self._inline(op))
            elif why:
                left[op] = why
        return left

    def _refusal(self, op: Op) -> str:
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value.startswith("atrous"):
            return NO_REASON
        if op.name in ON_TUPLES:
            return NO_REASON
        if len(op.regions):
            return self._ask([op])
        attributes = tuple((name, op.attributes[name]) for name in op.attributes)
        key = op.name, attributes, tuple(value.type for value in (*op.operands, *op.results))
        if key not in self._refusals:
            self._refusals[key] = self._ask([op])
        return self._refusals[key]

    def _ask(self, ops: list[Op]) -> str:
        """Why atrous does not take the ops, or nothing."""
        ops = self._with_remade(ops)
        text = text_of(ops, inputs_of(ops), [], self.functions)
        if UNSTABLE_SORT.search(text):
            return TIES
        try:
            _native.check(text.encode())
        except _native.Error as error:
            return re.sub(r"^\S*\d+:\d+: ", "", str(error))
        return ""

    def _with_remade(self, ops: list[Op]) -> list[Op]:
        """The ops, after the cheap ones from outside that they read."""
        members, ordered = set(ops), []

        def add(op: Op) -> None:
            for maker in filter(None, map(maker_of, reads_of(op))):
                if maker not in members and maker.name in REMADE and not _is_large_constant(maker):
                    members.add(maker)
                    add(maker)
            ordered.append(op)

        for op in ops:
            add(op)
        return ordered

    def _inline(self, call: Op) -> list[Op]:
        (body,) = blocks_of(self.functions[callee_of(call) or ""])
        *ops, end = ops_of(body)
        values = dict(zip(body.arguments, call.operands, strict=True))
        copies = copy_ops(ops, ir.InsertionPoint(call), values)
        for op in copies:
            op.location = ir.Location.callsite(op.location, [call.location])
        for old, new in zip(call.results, end.operands, strict=True):
            old.replace_all_uses_with(values[new])
        call.erase()
        return copies

    def _replace(self, members: list[Op], overwrites: Mapping[Value, Value]) -> None:
        work = self._meter.total(members)
        if work.is_tiny and not work.convolves and not self.even_tiny:
            return
        inside = set(members)
        outputs = [v for op in members for v in op.results if any(_is_outside(u.owner, inside) for u in v.uses)]
        try:
            if outputs:
                call_in_place_of(self._with_remade(members), outputs, overwrites, self.functions, self.settings)
                self.calls += 1
        except _native.Error as error:
            what = f"{len(members)} ops, up to {_title(members[-1])}"
            self.settings.report(what, f"they did not compile ({error})", source_line(members[-1]))
            return
        for op in reversed(members):
            op.erase()


def _with_own_copies(ops: list[Op]) -> set[Op]:
    """XLA's ops, and copies of the iotas and broadcasts that they read. XLA stores neither, and knows a top-k by its
    iota."""
    for op in ops:
        for i, maker in enumerate(map(maker_of, op.operands)):
            if maker is not None and maker.name in REMADE - {"stablehlo.constant"}:
                ops.append(maker.clone(ir.InsertionPoint(op)).operation)
                op.operands[i] = ops[-1].result
    return set(ops)  # only now, since an op's hash changes with its operands


def _stages(ops: list[Op], left: set[Op]) -> dict[Op, int]:
    """Stage i is region i, and then XLA's ops of that stage. Region 0 is empty."""
    stages: dict[Op, int] = {}
    makers: dict[Op, list[Op]] = {}
    for op in ops:
        makers[op] = [maker for maker in map(maker_of, reads_of(op)) if maker is not None and maker in stages]
        after = [stages[maker] + (maker in left and op not in left) for maker in makers[op]]
        stages[op] = max([int(op not in left), *after])
    needed = dict.fromkeys(ops, max(stages.values(), default=0))
    for op in reversed(ops):
        stages[op] = stages[op] if op in left else needed[op]
        for maker in makers[op]:
            needed[maker] = min(needed[maker], stages[op])
    return stages


def _is_outside(user: Op, members: set[Op]) -> bool:
    while user is not None and user.operation not in members:
        user = user.operation.parent
    return user is None


def _is_large_constant(op: Op) -> bool:
    is_large = op.name == "stablehlo.constant" and elements_of(op.result) > LARGEST_CONSTANT
    return is_large and not getattr(op.attributes["value"], "is_splat", False)


def _title(op: Op) -> str:
    return str(op.attributes["call_target_name"].value if op.name == "stablehlo.custom_call" else op.name)
