"""Cuts a graph of concrete shapes into regions, around the nodes that atrous does not take.

Those keep their order, and run as early as they can. Every other node goes in the latest region that can take it, so
there are few regions and little passes between them. A view belongs to none: whoever reads it makes it again."""

import operator
from collections.abc import Iterable, Iterator

import torch
from torch.fx import GraphModule, Node

from .lower import is_view, refusal
from .region import Home
from .specs import Spec, Specs

aten = torch.ops.aten

# These read nothing of their first operand but its shape.
DRAWS_LIKE = {
    aten.bernoulli.p,
    aten.rand_like.default,
    aten.randn_like.default,
    aten.randint_like.default,
    aten.randint_like.low_dtype,
    aten.normal_functional.default,
    aten.uniform.default,
    aten.exponential.default,
}


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


class Cut:
    """Stage i is region i, and then PyTorch's nodes of that stage. Region 0 is empty."""

    def __init__(self, module: GraphModule, specs: Specs, homes: list[Home]) -> None:
        """`homes` has an entry for each of the graph's outputs."""
        self.specs = specs
        *nodes, output = module.graph.nodes
        self.nodes = [node for node in nodes if node.op != "placeholder" and not self._is_settled(node)]
        self.left = {node: why for node in self.nodes if (why := refusal(node, specs))}  # to PyTorch
        self.left |= {node: "" for node in self.nodes if node.target is operator.getitem and node.args[0] in self.left}
        self.views = {node for node in self.nodes if node not in self.left and is_view(node)}
        self.updates = self._take_updates()
        self.stages: dict[Node, int] = {}
        self.last = self._place_early()
        self.homes: dict[Node, Home] = {}  # of whatever leaves a region
        for node, home in zip(output.args[0], homes, strict=True):
            if isinstance(node, Node):
                self._claim_output(node, home)
        self._place_late()

    def _is_settled(self, node: Node) -> bool:
        """A number or a check that the sizes already decide, and so need not run."""
        if node.target is aten._assert_scalar.default and isinstance(node.args[0], Node):
            return self.specs[node.args[0]] is True
        return self.specs.is_number(node) or node.target is aten._assert_tensor_metadata.default

    def is_ours(self, node: Node) -> bool:
        return node in self.stages and node not in self.left

    def blank_operand(self, node: Node) -> Node | None:
        """An operand of which it reads only the shape."""
        return node.args[0] if node.target in DRAWS_LIKE and isinstance(self.specs[node.args[0]], Spec) else None

    def operands(self, node: Node) -> list[Node]:
        return [n for n in node.all_input_nodes if not self.specs.is_number(n) and n is not self.blank_operand(node)]

    def bases(self, node: Node) -> Iterator[Node]:
        """Its operands, looking through views."""
        for operand in self.operands(node):
            yield from self.bases(operand) if operand in self.views else [operand]

    def _take_updates(self) -> list[Node]:
        """The writes to its inputs that end a graph. The last region makes them, unless an input may have an alias."""
        count = 0
        for node in reversed(self.nodes):
            if node.target is not aten.copy_.default or node.args[0].op != "placeholder":
                break
            target, value = (self.specs[operand] for operand in node.args[:2])
            if not (isinstance(target, Spec) and target.is_dense and isinstance(value, Spec)):
                break
            count += 1
        if not count or any(is_view(node) for node in self.left):
            return []
        self.nodes, updates = self.nodes[:-count], self.nodes[-count:]
        self.left = {node: why for node, why in self.left.items() if node not in updates}
        return updates

    def _place_early(self) -> int:
        """Nothing crosses a mutation. Returns the last stage that has a region."""
        ours, theirs, floor = 0, 0, 1
        for node in self.nodes:
            after = [
                self.stages[base] + (base in self.left and node not in self.left)
                for base in self.bases(node)
                if base in self.stages
            ]
            if node in self.left:
                theirs = self.stages[node] = max(theirs, ours if _mutates(node) else 0, *after)
                floor = theirs + 1 if _mutates(node) else floor
            elif node not in self.views:
                self.stages[node] = max([floor, *after])
                ours = max(ours, self.stages[node])
        return max(ours, theirs + 1) if self.updates else ours

    def _claim(self, node: Node, home: Home) -> None:
        if self.is_ours(node) or node in self.views:
            self.homes[node] = max(home, self.homes.get(node, home))

    def _claim_output(self, node: Node, home: Home) -> None:
        """A view that the user gets, or one of an input, must truly be a view. A region makes any other afresh."""
        if node not in self.views:
            self._claim(node, home)
            return
        for base in self.bases(node):
            if self.is_ours(base):
                self._claim(base if home == Home.USER else node, home)

    def _place_late(self) -> None:
        """It also drops the nodes that nothing needs."""
        needed = {
            base: self.last for node in self.homes for base in (self.bases(node) if node in self.views else [node])
        }
        needed |= {base: self.last for node in self.updates for base in self.bases(node)}
        limit = self.last
        for node in reversed(self.nodes):
            if node in self.left:
                limit = self.stages[node] if _mutates(node) else limit
            elif node in needed:
                self.stages[node] = min(needed[node], limit)
            else:
                self.stages.pop(node, None)
                continue
            for base in self.bases(node):
                needed[base] = min(needed.get(base, self.last), self.stages[node])
        for node in self.nodes:
            if self.is_ours(node) and node.target is operator.getitem:
                self.stages[node] = self.stages[node.args[0]]  # a tuple cannot leave its region
        for node in [*self.stages, *self.updates]:
            for base in filter(self.is_ours, self.bases(node)):
                if node in self.left:
                    self._claim(base, Home.USER if is_view(node) else Home.EAGER)
                elif self.stages[base] != self.stages.get(node, self.last):
                    self._claim(base, Home.PASSED)

    def region(self, stage: int) -> tuple[list[Node], list[Node], dict[Node, Home], list[Node]]:
        """Its nodes in order, its inputs, its outputs and its updates."""
        members = [node for node in self.nodes if self.is_ours(node) and self.stages[node] == stage]
        outputs = {node: home for node, home in self.homes.items() if self._stage_of(node) == stage}
        updates = self.updates if stage == self.last else []
        nodes: dict[Node, None] = {}
        inputs: dict[Node, None] = {}

        def read(operands: Iterable[Node]) -> None:
            for operand in operands:
                if operand in self.views and operand not in nodes:
                    read(self.operands(operand))
                    nodes[operand] = None
                elif operand not in nodes:
                    inputs[operand] = None

        for node in members:
            read(self.operands(node))
            nodes[node] = None
        read([*outputs, *(operand for node in updates for operand in self.operands(node))])
        return list(nodes), list(inputs), outputs, updates

    def _stage_of(self, node: Node) -> int:
        return self.stages[next(self.bases(node)) if node in self.views else node]
