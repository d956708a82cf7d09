"""Builds the function that runs a graph's steps: plans, PyTorch's operators, and views between them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import _reinterpret_tensor

from kernmill.torch._nodes import Node, example_of, is_mutation, is_tensor, is_view
from kernmill.torch._operators import parts_of
from kernmill.torch._packing import is_part
from kernmill.torch._sizes import Symbol, evaluator, plain, symbols_in
from kernmill.torch._translation import Translation


def with_strides(tensor: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """A kernel of PyTorch's may lay its result out otherwise than tracing foretold."""
    if tensor is None or tensor.stride() == strides or tensor.shape != shape:
        return tensor
    if all(
        size <= 1 or found == wanted
        for size, found, wanted in zip(shape, tensor.stride(), strides, strict=True)
    ):
        return _reinterpret_tensor(tensor, shape, strides, 0)
    copy = tensor.new_empty_strided(shape, strides)
    distinct = tuple(slice(1 if step == 0 else None) for step in strides)
    copy[distinct].copy_(tensor[distinct])
    return copy


def view_of(base: Any, layout: tuple[Any, ...]) -> Any:
    """Any chain of views in one step, at a fraction of the cost of one of PyTorch's."""
    return _reinterpret_tensor(base, *layout)


class HostProgram:
    """It takes a list of arguments and empties it, and drops each tensor after its last use."""

    def __init__(
        self, translation: Translation, arguments: Sequence[Node], symbols: Sequence[Symbol] = ()
    ) -> None:
        """The symbols' values follow the arguments. Any others are read off the arguments."""
        self._translation = translation
        self._graph = torch.fx.Graph()
        boxed = self._graph.placeholder("arguments")
        given = [self.call(operator.getitem, boxed, i) for i in range(len(arguments) + len(symbols))]
        self._values: dict[Node, Node] = dict(zip(arguments, given, strict=False))
        self._symbols: dict[Symbol, Node] = dict(zip(symbols, given[len(arguments) :], strict=True))
        self._settled: set[Node] = set()  # They are known to have their traced strides.
        for symbol, (node, method, axis) in translation.symbols.sources.items():
            if symbol not in self._symbols and node in self._values:
                found = self._values[node]
                self._symbols[symbol] = self._graph.call_method(method, (found, *axis)) if method else found
        self._graph.call_method("clear", (boxed,))

    def call(self, function: Any, *arguments: Any) -> Node:
        return self._graph.call_function(function, arguments)

    def symbol(self, symbol: Symbol) -> Node:
        return self._symbols[symbol]

    def define(self, node: Node, value: Node) -> None:
        self._values[node] = value
        self._settled.add(node)

    def run(self, node: Node) -> None:
        """In PyTorch."""
        if not _is_unpacking(node):
            self._values[node] = self._graph.node_copy(node, self.value)

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._derive(node)
        return self._values[node]

    def settled(self, node: Node) -> Any:
        """Its value, with the strides that were traced."""
        value, example = self.value(node), example_of(node)
        is_fixed = node in self._settled or not is_tensor(node) or is_view(node) or is_mutation(node)
        if is_fixed or is_part(node) or example.layout is not torch.strided or not example.dim():
            return value
        if self._translation.symbols.are_known(example) and example.device == self._translation.device:
            self.define(
                node,
                self.call(with_strides, value, self._sizes(example.shape), self._sizes(example.stride())),
            )
        return self._values[node]

    def stored(self, node: Node) -> Any:
        """Its value, with the strides that a plan would have given it."""
        if not self._translation.is_relaid(node):
            return self.settled(node)
        return self.call(with_strides, self.value(node), *map(self._sizes, self._translation.layout_of(node)))

    def finish(self, results: Any) -> Callable[[list[Any]], Any]:
        self._graph.output(results)
        function: Callable[[list[Any]], Any] = torch.fx.GraphModule(
            self._translation.module, self._graph
        ).forward
        return function

    def _derive(self, node: Node) -> Any:
        example = example_of(node)
        if node.op == "get_attr" or _is_unpacking(node):
            return self._graph.node_copy(node, self.value)
        if not self._translation.is_free_view(node):
            return self._sizes(example)
        base = self._translation.base_of(node)
        offset = example.storage_offset() - example_of(base).storage_offset()
        return self.call(view_of, self.settled(base), self._sizes((example.shape, example.stride(), offset)))

    def _sizes(self, sizes: Any) -> Any:
        """A scalar, or nested tuples of them."""
        symbols = sorted(symbols_in(_plain(sizes)), key=str)
        function = evaluator(_plain(sizes), symbols)
        return self.call(function, *map(self.symbol, symbols)) if symbols else function()


def _is_unpacking(node: Node) -> bool:
    """Plans read the parts of a packed tensor where they lie, so only PyTorch's operators need views."""
    return node.target is parts_of or is_part(node)


def _plain(sizes: Any) -> Any:
    return tuple(map(_plain, sizes)) if isinstance(sizes, tuple) else plain(sizes)
