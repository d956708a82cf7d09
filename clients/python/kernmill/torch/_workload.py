"""Writes a segment as a graph workload."""

import math
from typing import Any

from kernmill.torch._nodes import DTYPES, FULL_ALIGNMENT, Node, example_of, is_tensor, name_of
from kernmill.torch._schedule import Segment
from kernmill.torch._sizes import Symbol, is_same_shape, plain, spelt, symbols_in
from kernmill.torch._translation import Translation
from kernmill.torch._values import Operation, Value


class Workload:
    """Its names follow from its structure alone, so that the segments of like layers share a key."""

    def __init__(self, translation: Translation, segment: Segment) -> None:
        self.translation, self.segment = translation, segment
        self._members = set(segment.nodes)
        read = [source for node in segment.nodes for source in translation.sources_of(node)]
        read += [translation.base_of(each) for update in segment.updates.items() for each in update]
        self.inputs = [node for node in dict.fromkeys(read) if node not in self._members and is_tensor(node)]
        # Values that later steps find in the inputs that they were written to.
        self.in_place = {
            value: target for target, value in segment.updates.items() if self._stays_in(target, value)
        }
        self.outputs = [node for node in segment.nodes if node not in self.in_place and self._leaves(node)]

        self.sizes: dict[Symbol, str] = {}
        self.origins: list[Node] = []  # Of each of the workload's nodes.
        self._nodes: list[dict[str, Any]] = []
        self._positions: dict[Operation, int] = {}
        self._references: dict[Node, Any] = {node: f"x{i}" for i, node in enumerate(self.inputs)}
        self.json = self._write()

    def symbols(self) -> list[Symbol]:
        """All that it takes to run the segment, here or in PyTorch."""
        nodes = [*self.inputs, *self.segment.updates.values()]
        nodes += [each for node in self.segment.nodes for each in (node, *node.all_input_nodes)]
        return sorted(symbols_in([example_of(node) for node in nodes]) | self.sizes.keys(), key=str)

    def _leaves(self, node: Node) -> bool:
        def is_inside(reader: Node) -> bool:
            return reader in self._members or (
                name_of(reader) == "copy_" and reader.args[0] in self.segment.updates
            )

        return is_tensor(node) and not all(map(is_inside, self.translation.readers_of(node)))

    def _stays_in(self, target: Node, value: Node) -> bool:
        return (
            value in self._members
            and is_same_shape(example_of(target).stride(), example_of(value).stride())
            and all(
                each.op != "output" and "as_strided" not in name_of(each)
                for each in self.translation.readers_of(value)
            )
        )

    def _write(self) -> dict[str, Any]:
        inputs = {self._references[node]: self._describe_input(node) for node in self.inputs}
        for node in self.segment.nodes:
            if is_tensor(node):
                self._reference_to(node)
        outputs = {
            f"y{i}": {"value": self._reference_to(node), **self._layout(node)}
            for i, node in enumerate(self.outputs)
        }
        for target, value in self.segment.updates.items():
            outputs[self._references[target]] = {"value": self._reference_to(value)}
        workload = {"op": "graph", "inputs": inputs, "nodes": self._nodes, "outputs": outputs}
        # The runner widens such a range to a bucket once the size keeps changing.
        ranges = {name: [self.translation.symbols.hints[symbol]] * 2 for symbol, name in self.sizes.items()}
        return workload | ({"ranges": ranges} if ranges else {})

    def _spelt(self, value: Any) -> Any:
        return spelt(value, lambda symbol: self.sizes.setdefault(symbol, f"s{len(self.sizes)}"))

    def _layout(self, node: Node) -> dict[str, Any]:
        _, strides = self.translation.layout_of(node)
        return {"dtype": DTYPES[example_of(node).dtype], "strides": self._spelt(strides)}

    def _describe_input(self, node: Node) -> dict[str, Any]:
        """The runner copies an input that is less well aligned than it was when it was traced."""
        example = example_of(node)
        described = {"shape": self._spelt(example.shape), **self._layout(node)}
        offset = plain(example.storage_offset())
        alignment = math.gcd(
            FULL_ALIGNMENT, (offset if isinstance(offset, int) else 1) * example.element_size()
        )
        return described | ({"alignment": alignment} if alignment < FULL_ALIGNMENT else {})

    def _reference_to(self, node: Node) -> Any:
        """A view is written in each segment that reads it."""
        if node not in self._references:
            self._references[node] = self._add(self.translation.results[node], node)
        return self._references[node]

    def _add(self, value: Value, origin: Node) -> Any:
        operation = value.operation
        if operation is None:
            return self._reference_to(value.node)
        if operation not in self._positions:
            written = {
                "op": operation.op,
                "inputs": {name: self._add(x, origin) for name, x in operation.inputs.items()},
            }
            written |= {name: self._spelt(attribute) for name, attribute in operation.attributes.items()}
            self._positions[operation] = len(self._nodes)
            self._nodes.append(written | ({"dtype": operation.dtype} if operation.dtype else {}))
            self.origins.append(origin)
        return [self._positions[operation], value.result] if value.result else self._positions[operation]
