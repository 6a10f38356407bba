"""Makes a product with a boolean mask zero where the mask is false, even if the other factor is NaN or infinite.

XLA rewrites `convert(pred) * x` as `select(pred, x, 0)`, and programs depend on it, as in `one_hot(labels) * log_p`
where some of `log_p` is -inf. A mask is followed as far as XLA follows it: through reshapes, calls and loops, but not
through a broadcast that repeats it, and not in bf16."""

from jax.extend.mlir.dialects import stablehlo

from .mlir import Block, Functions, Op, Value, blocks_of, ir, maker_of, ops_of
from .work import elements_of

TYPES = {"f16", "f32", "f64"}
RESHAPES = {"stablehlo.reshape", "stablehlo.broadcast_in_dim"}


def select_in_products(functions: Functions) -> None:
    """A function that is passed a mask gets a copy, which is added to `functions`."""
    _Follower(functions).follow(blocks_of(functions["main"])[0])


class _Follower:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._masks: set[Value] = set()
        self._callees: dict[tuple[str, tuple[bool, ...]], str] = {}  # by the name, and which arguments are masks

    def follow(self, block: Block) -> None:
        for op in ops_of(block):
            if op.name == "stablehlo.convert":
                source, result = (str(value.type.element_type) for value in (op.operands[0], op.result))
                if source == "i1" and result in TYPES:
                    self._masks.add(op.result)
            elif op.name in RESHAPES:
                if op.operands[0] in self._masks and elements_of(op.operands[0]) == elements_of(op.result):
                    self._masks.add(op.result)
            elif op.name == "stablehlo.multiply" or (op.name == "stablehlo.dot_general" and _is_elementwise(op)):
                self._select(op)
            elif op.name == "func.call":
                self._enter_call(op)
            elif op.name == "stablehlo.while":
                self._enter_loop(op)
            else:
                for inner in blocks_of(op):
                    self.follow(inner)

    def _select(self, product: Op) -> None:
        masks = [i for i, operand in enumerate(product.operands) if operand in self._masks]
        if len(masks) != 1:
            return
        mask, other = product.operands[masks[0]], product.operands[1 - masks[0]]
        if product.name == "stablehlo.multiply" and _is_one(other):  # as in the gradient of a masked sum
            self._masks.add(product.result)
            return
        with ir.InsertionPoint(product), product.location:
            is_set = stablehlo.convert(ir.RankedTensorType.get(mask.type.shape, ir.IntegerType.get_signless(1)), mask)
            zero = ir.DenseElementsAttr.get_splat(other.type, ir.FloatAttr.get(other.type.element_type, 0))
            product.operands[1 - masks[0]] = stablehlo.select(is_set, other, stablehlo.constant(zero))

    def _enter_call(self, call: Op) -> None:
        name, given = call.attributes["callee"].value, tuple(value in self._masks for value in call.operands)
        if (name, given) not in self._callees:
            self._callees[name, given] = new = self._copy(name) if any(given) else name
            (body,) = blocks_of(self._functions[new])
            self._masks.update(value for value, is_mask in zip(body.arguments, given, strict=True) if is_mask)
            self.follow(body)
        name = self._callees[name, given]
        call.attributes["callee"] = ir.FlatSymbolRefAttr.get(name)
        returned = ops_of(blocks_of(self._functions[name])[0])[-1].operands
        self._masks.update(result for result, value in zip(call.results, returned, strict=True) if value in self._masks)

    def _copy(self, name: str) -> str:
        original, new = self._functions[name], f"{name}.masked{len(self._functions)}"
        self._functions[new] = original.clone(ir.InsertionPoint(original)).operation
        self._functions[new].attributes["sym_name"] = ir.StringAttr.get(new)
        return new

    def _enter_loop(self, loop: Op) -> None:
        condition, body = blocks_of(loop)
        for first, current, following in zip(loop.operands, body.arguments, ops_of(body)[-1].operands, strict=True):
            if first in self._masks and current == following:
                self._masks.add(current)
        self.follow(condition)
        self.follow(body)


def _is_one(value: Value) -> bool:
    maker = maker_of(value)
    if maker is None or maker.name not in (*RESHAPES, "stablehlo.constant"):
        return False
    if maker.name in RESHAPES:
        return _is_one(maker.operands[0])
    elements = maker.attributes["value"]
    return bool(getattr(elements, "is_splat", False) and elements.get_splat_value().value == 1)


def _is_elementwise(dot: Op) -> bool:
    """Whether it pairs each element with the one in the same place. XLA makes it a multiply and a reduce."""
    numbers = stablehlo.DotDimensionNumbers(dot.attributes["dot_dimension_numbers"])
    lhs = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
    rhs = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    return bool(lhs == rhs and dot.operands[0].type == dot.operands[1].type and len(lhs) == dot.operands[0].type.rank)
