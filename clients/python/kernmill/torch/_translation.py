"""Translates each node of an ATen graph by itself, or finds out why PyTorch must run it."""

import operator
from collections.abc import Iterator
from typing import Any

import torch

from kernmill.torch import _values as values
from kernmill.torch._aten import arguments_of, translation_for
from kernmill.torch._images import better_strides, has_channels_last, images_in
from kernmill.torch._nodes import (
    DTYPES,
    REASON,
    SCALARS,
    Example,
    Node,
    UnsupportedError,
    example_of,
    is_item,
    is_mutation,
    is_tensor,
    is_view,
    name_of,
    tensors_in,
)
from kernmill.torch._placement import device_of
from kernmill.torch._prepare import prepare
from kernmill.torch._sizes import Symbols, hint, is_same, memory_order, plain
from kernmill.torch._values import Operation, Value

_MAX_RANK = 12  # Some translations add axes, and a workload's tensors have up to 16.


class Translation:
    """A node is one of these:

    - a size, which follows from the graph's arguments and is worked out wherever it is needed;
    - a view with a translation, which likewise costs nothing, in a plan or outside;
    - a computation with a translation, which belongs to one plan;
    - or PyTorch's.
    """

    def __init__(self, module: Any) -> None:
        self.module = module
        self.device = device_of(module.graph)
        self.symbols = Symbols(module.graph.find_nodes(op="placeholder"))
        prepare(module, self.device, self.symbols)
        self.nodes = list(module.graph.nodes)
        self.results: dict[Node, Any] = {}  # A value, or one for each result.
        self.reasons: dict[Node, str] = {}
        self._bases: dict[Node, Node] = {}
        for node in self.nodes:
            if node.op == "call_function" and not self.is_size(node):
                self._add(node)
        for node in filter(self._is_lone_scalar, self.nodes):
            self.withdraw(node, "it is a scalar that only PyTorch reads")
        arguments = module.graph.find_nodes(op="placeholder")
        self._images = images_in(module.graph, [x for x in arguments if has_channels_last(example_of(x))])

    def is_size(self, node: Node) -> bool:
        example = example_of(node)
        is_scalar = node.op == "call_function" and isinstance(example, SCALARS)
        reads_data = name_of(node) == "_local_scalar_dense" or (
            is_item(node) and isinstance(example, int | float)
        )
        return is_scalar and not reads_data and self.symbols.are_known(example)

    def is_free_view(self, node: Node) -> bool:
        return node in self._bases

    def is_computed(self, node: Node) -> bool:
        return node in self.results and node not in self._bases

    def base_of(self, node: Node) -> Node:
        return self._bases.get(node, node)

    def sources_of(self, node: Node) -> list[Node]:
        """What must have run before it."""
        return [self.base_of(each) for each in node.all_input_nodes if not self.is_size(each)]

    def readers_of(self, node: Node) -> Iterator[Node]:
        """The inverse of `sources_of`."""
        waiting = list(node.users)
        while waiting:
            user = waiting.pop()
            if self.is_free_view(user):
                waiting += user.users
            elif not self.is_size(user):
                yield user

    def is_relaid(self, node: Node) -> bool:
        """Whether it is a row-major image that only plans see. They pass it on with its channels last."""
        return (
            node in self._images
            and self.is_computed(node)
            and better_strides(example_of(node)) is not None
            and all(map(self.is_computed, self.readers_of(node)))
        )

    def layout_of(self, node: Node) -> tuple[Any, Any]:
        """The shape and the strides with which plans read and write it."""
        example = example_of(node)
        return example.shape, better_strides(example) if self.is_relaid(node) else example.stride()

    def operations_of(self, node: Node) -> Iterator[Operation]:
        results = self.results[node]
        waiting, seen = list(results) if isinstance(results, list) else [results], set()
        while waiting:
            value = waiting.pop()
            if value and value.operation and value.operation not in seen:
                seen.add(value.operation)
                waiting += value.operation.inputs.values()
                yield value.operation

    def withdraw(self, node: Node, reason: str) -> None:
        """Leaves a computation to PyTorch after all."""
        self.reasons[node] = reason
        for each in (node, *filter(is_item, node.users)):
            self.results.pop(each, None)

    def _is_lone_scalar(self, node: Node) -> bool:
        """It is not worth a plan, which it might need to itself."""
        if not self.is_computed(node) or not is_tensor(node) or example_of(node).dim() > 0:
            return False
        if any(map(is_tensor, node.all_input_nodes)) or is_item(node):
            return False
        return all(reader in self.reasons and not is_mutation(reader) for reader in self.readers_of(node))

    def _add(self, node: Node) -> None:
        if is_item(node):
            if node.args[0] in self.results:
                self.results[node] = self.results[node.args[0]][node.args[1]]
        else:
            try:
                self.results[node] = self._translate(node)
            except UnsupportedError as reason:
                self.reasons[node] = str(reason)
            except Exception as failure:  # noqa: BLE001  A fault of ours must not stop the model.
                self.reasons[node] = f"its translation failed with {type(failure).__name__}: {failure}"
        if node in self.results and is_view(node):
            self._bases[node] = self.base_of(node.args[0])

    def _translate(self, node: Node) -> Any:
        translate = translation_for(node)
        if translate is None:
            raise UnsupportedError(node.meta.get(REASON, "it has no kernel here"))
        out = example_of(node)
        for example in tensors_in(out):
            self._check(example)
            if not is_view(node):
                _check_result(node, example)

        positional, keywords = arguments_of(node, self._operand)
        if keywords.get("pin_memory"):
            raise UnsupportedError("its result is in pinned memory")

        found = translate(out, *positional, **keywords)
        if isinstance(out, torch.Tensor):
            self.results[node] = _as_traced(found, out)
        else:
            used = {user.args[1] for user in node.users}
            if max(used, default=0) >= len(found):
                raise UnsupportedError(f"its result {max(used)} has no kernel here")
            self.results[node] = [
                _as_traced(found[i], out[i]) if i in used else None for i in range(len(out))
            ]
        try:
            for operation in self.operations_of(node):
                self.symbols.check(list(operation.attributes.values()))
            return self.results[node]
        finally:
            del self.results[node]

    def _operand(self, node: Node) -> Any:
        example = example_of(node)
        if node.op == "get_attr" and not is_tensor(node):
            return operator.attrgetter(node.target)(self.module)  # A higher-order operator's function.
        if not is_tensor(node):
            if not isinstance(example, SCALARS) or not self.symbols.are_known(example):
                raise UnsupportedError("it takes a number that depends on the data")
            if isinstance(example, torch.SymFloat | torch.SymBool):
                raise UnsupportedError("one of its attributes changes between calls")
            return plain(example)
        self._check(example)
        if self.is_free_view(node):
            self._check(example_of(self.base_of(node)))
        return Value(DTYPES[example.dtype], tuple(map(plain, example.shape)), node)

    def _check(self, example: Example) -> None:
        if example.layout is not torch.strided or example.is_nested or example.is_neg():
            raise UnsupportedError("an operand is not a plain strided tensor")
        if example.dtype not in DTYPES:
            raise UnsupportedError(f"it uses {example.dtype}")
        if example.device != self.device:
            raise UnsupportedError(f"it uses {example.device}, and the graph's plans run on {self.device}")
        if example.dim() > _MAX_RANK:
            raise UnsupportedError(f"it has more than {_MAX_RANK} axes")
        if not self.symbols.are_known(example):
            raise UnsupportedError("a size depends on the data")
        self.symbols.check([example.shape, example.stride()])


def _check_result(node: Node, example: Example) -> None:
    if any(
        is_same(step, 0) and hint(size) > 1
        for size, step in zip(example.shape, example.stride(), strict=True)
    ):
        raise UnsupportedError("its result's elements overlap")
    # A copy or a scatter into a view keeps that view's whole storage.
    fills_storage = (
        is_same(example.storage_offset(), 0) and memory_order(example.shape, example.stride()) is not None
    )
    if not fills_storage and any("as_strided" in name_of(user) for user in node.users):
        raise UnsupportedError("the storage around its result is read")


def _as_traced(value: Value, example: Example) -> Value:
    if list(map(hint, value.shape)) != list(map(hint, example.shape)):
        raise ValueError(f"its result would be {list(value.shape)}, and not {list(example.shape)}")
    return values.cast(value, values.dtype_of(example))
