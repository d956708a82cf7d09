"""Cuts a graph into segments, each of which becomes one plan, with PyTorch's operators between them.

Nodes are taken in their order, which the partitioner chose to save memory. Steps are numbered: an odd one is
a segment, and an even one has PyTorch's operators. A node joins the open segment unless it needs an operator
that waits for that segment.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from kernmill.torch._nodes import (
    Node,
    aliases_of,
    example_of,
    is_item,
    is_mutation,
    is_plain_copy,
    is_tensor,
    is_view,
    name_of,
)
from kernmill.torch._operators import HELPERS
from kernmill.torch._packing import is_part
from kernmill.torch._sizes import bytes_of, is_same_shape
from kernmill.torch._translation import Translation

# Keeps a workload within its limits on nodes, inputs and outputs.
_MAX_NODES = 3000
# A plan holds all its inputs and outputs at once. So a backward pass, which turns saved tensors into
# gradients, runs in about this many segments, unless that would save little.
_BACKWARD_SEGMENTS = 10
_MIN_SEGMENT_BYTES = 32 << 20

_TF32_SWITCHES = {"conv": torch.backends.cudnn.conv, "matmul": torch.backends.cuda.matmul}


@dataclass
class Segment:
    nodes: list[Node] = field(default_factory=list)
    updates: dict[Node, Node] = field(default_factory=dict)  # The new value of each input that it overwrites.
    switches: set[str] = field(default_factory=set)  # Those that decide whether it may round to TF32.
    turnover: int = 0  # The bytes of the saved tensors that it releases, and of the gradients that it makes.


def allows_tf32(switch: str) -> bool:
    return bool(_TF32_SWITCHES[switch].fp32_precision == "tf32")


def schedule(translation: Translation, *, is_backward: bool) -> list[Any]:
    """Segments and nodes, in the order in which they run."""
    return _Scheduler(translation, is_backward).run()


class _Scheduler:
    def __init__(self, translation: Translation, is_backward: bool) -> None:
        self._graph = translation
        self._positions = {node: position for position, node in enumerate(translation.nodes)}
        self._steps: dict[Node, int] = {}
        self._segments: dict[int, Segment] = defaultdict(Segment)
        self._operators: dict[int, list[Node]] = defaultdict(list)
        self._open = 1
        self._cuts_for_memory: set[int] = set()  # The segments that were opened for no other reason.
        self._last_operator = 0  # PyTorch's keep their order, since they may be random or have effects.
        # Light work on the arguments alone, such as a weight's cast, waits for its first reader.
        self._deferred: dict[Node, None] = {}
        self._turnover = self._measure_turnover() if is_backward else {}
        self._most_turnover = max(sum(self._turnover.values()) // _BACKWARD_SEGMENTS, _MIN_SEGMENT_BYTES)

    def run(self) -> list[Any]:
        graph = self._graph
        for node in graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self._steps[node] = 0
            elif node.op == "output":
                self._place_all_deferred()
            elif graph.is_size(node) or graph.is_free_view(node) or self._is_settled(node):
                continue
            elif graph.is_computed(node):
                self._add_computation(node)
            elif not self._add_update(node):
                self._add_operator(node)
        ordered: list[Any] = []
        for step in range(self._open + 2):
            ordered += self._operators[step]
            if (segment := self._segments[step]).nodes or segment.updates:
                segment.nodes.sort(key=self._positions.__getitem__)
                ordered.append(segment)
        return ordered

    def _is_settled(self, node: Node) -> bool:
        """An operator's results go wherever it does."""
        return node in self._steps or node in self._deferred

    def _measure_turnover(self) -> dict[Node, int]:
        graph, turnover = self._graph, defaultdict[Node, int](int)
        for node in filter(is_tensor, graph.nodes):
            readers = [] if graph.is_free_view(node) else list(graph.readers_of(node))
            if node.op == "placeholder" and readers and not node.name.startswith("primals"):
                # A plan reads through a copy, so the saved tensor is held for the copy's readers.
                readers += [each for x in readers if is_plain_copy(x) for each in graph.readers_of(x)]
                turnover[max(readers, key=self._positions.__getitem__)] += bytes_of(example_of(node))
            elif graph.is_computed(node) and any(reader.op == "output" for reader in readers):
                turnover[node] += bytes_of(example_of(node))
        return turnover

    def _kind_of(self, node: Node) -> str | None:
        """Whether it is a convolution or a product, as PyTorch's switches name them."""
        for operation in self._graph.operations_of(node):
            if operation.op.startswith("conv"):
                return "conv"
            if operation.op.endswith(("matmul", "dense")):
                return "matmul"
        return None

    def _add_computation(self, node: Node) -> None:
        sources, kind = self._graph.sources_of(node), self._kind_of(node)
        if kind is None and all(
            each in self._deferred or each.op != "call_function" or is_part(each) for each in sources
        ):
            self._deferred.update(dict.fromkeys(_with_items(node)))
            return
        if kind is None and (earlier := self._segment_with(sources)):
            self._place_deferred(sources, earlier)
            for each in _with_items(node):
                self._place(each, earlier)
            return
        segment = self._segments[self._open]
        is_float32 = any(
            is_tensor(each) and example_of(each).dtype is torch.float32 for each in node.all_input_nodes
        )
        switch = kind if is_float32 and self._graph.device.type == "cuda" else None
        if (
            any(self._steps.get(each, 0) > self._open for each in sources)
            or len(segment.nodes) >= _MAX_NODES
            # A workload has one `math`.
            or (
                switch is not None
                and any(allows_tf32(other) != allows_tf32(switch) for other in segment.switches)
            )
        ):
            self._open += 2
        self._place_deferred(list(filter(self._replaces_saved_tensors, sources)))
        together = _with_items(node)
        if kind is not None or (name_of(node) == "embedding_dense_backward" and node in self._turnover):
            together += self._gradients_cast_from(node)
            if self._is_too_full_for(together):
                self._open += 2
                self._cuts_for_memory.add(self._open)
        self._place_deferred(sources)
        if switch is not None:
            self._segments[self._open].switches.add(switch)
        for each in together:
            self._place(each, self._open)

    def _segment_with(self, sources: list[Node]) -> int | None:
        """The earlier one that computes the last of them, if the cuts since then only save memory. Those
        should part nothing that could be fused."""
        # What is deferred may read values that have since been placed after the cut.
        last = max(self._steps.get(each, 0) for each in self._through_deferred(sources))
        cuts = range(last + 2, self._open + 1, 2)
        is_reachable = len(cuts) > 0 and self._cuts_for_memory.issuperset(cuts)
        return last if is_reachable and len(self._segments[last].nodes) < _MAX_NODES else None

    def _replaces_saved_tensors(self, node: Node) -> bool:
        """Whether it is deferred, and releases about as much as it takes, as the gradient of the logits does.
        Only such a value is worth computing before a cut, and handing on."""
        if node not in self._deferred or not is_tensor(node):
            return False
        steps = [each for each in self._through_deferred([node]) if each in self._deferred]
        return 2 * sum(self._turnover.get(each, 0) for each in steps) >= bytes_of(example_of(node))

    def _through_deferred(self, nodes: list[Node]) -> set[Node]:
        """These, and all that the deferred among them wait for."""
        waiting, seen = list(nodes), set(nodes)
        while waiting:
            if (node := waiting.pop()) in self._deferred:
                new = set(self._graph.sources_of(node)) - seen
                waiting += new
                seen |= new
        return seen

    def _gradients_cast_from(self, product: Node) -> list[Node]:
        """They are its epilogue, although other products may come between them."""
        readers = self._graph.readers_of(product) if is_tensor(product) else ()
        return [
            each
            for each in readers
            if name_of(each) == "_to_copy" and each in self._turnover and self._graph.is_computed(each)
        ]

    def _is_too_full_for(self, nodes: list[Node]) -> bool:
        """So a large gradient waits until the large tensors that have been read are released."""
        present = self._segments[self._open].turnover
        coming = sum(self._turnover.get(each, 0) for each in nodes)
        return present + coming > self._most_turnover and present > self._most_turnover // 4

    def _place(self, node: Node, step: int) -> None:
        self._steps[node] = step
        self._segments[step].nodes.append(node)
        self._segments[step].turnover += self._turnover.get(node, 0)

    def _place_deferred(self, nodes: list[Node], step: int | None = None) -> None:
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node in self._deferred:
                del self._deferred[node]
                self._place(node, step or self._open)
                waiting += [*self._graph.sources_of(node), *filter(is_item, node.users)]

    def _place_all_deferred(self) -> None:
        for node in list(self._deferred):
            self._make_room()
            self._place_deferred([node])

    def _make_room(self) -> None:
        if len(self._segments[self._open].nodes) >= _MAX_NODES:
            self._open += 2

    def _add_operator(self, node: Node) -> None:
        sources = self._graph.sources_of(node)
        if is_mutation(node):
            self._place_all_deferred()
        self._place_deferred(sources)
        ready = max([self._open - 1, *(self._steps[each] for each in sources)])
        step = self._open + 1 if is_mutation(node) else ready + ready % 2
        if node.target not in HELPERS and not is_view(node):
            step = self._last_operator = max(step, self._last_operator)
        for each in _with_items(node):
            self._steps[each] = step
            self._operators[step].append(each)
        if is_mutation(node):
            self._open += 2

    def _add_update(self, node: Node) -> bool:
        """A copy into an argument joins the first segment after which nothing reads the old value."""
        if name_of(node) != "copy_":
            return False
        graph, (target, value) = self._graph, node.args[:2]
        if node.users or target.op != "placeholder" or not graph.is_computed(graph.base_of(value)):
            return False
        old, new = example_of(target), example_of(value)
        readers = [each for each in graph.readers_of(target) if each is not node and each.op != "output"]
        if (
            (old.dtype, old.device) != (new.dtype, new.device)
            or not is_same_shape(old.shape, new.shape)
            or not graph.symbols.can_spell([old.shape, old.stride()])
            or not all(alias is target or graph.is_free_view(alias) for alias in aliases_of(target))
            or any(is_mutation(each) or self._positions[each] > self._positions[node] for each in readers)
        ):
            return False
        earlier = [graph.base_of(value), *readers]
        self._make_room()
        self._place_deferred(earlier)
        step = max(self._steps[each] for each in earlier) | 1
        self._open = max(self._open, step)
        self._segments[step].updates[target] = value
        return True


def _with_items(node: Node) -> list[Node]:
    return [node, *filter(is_item, node.users)]
