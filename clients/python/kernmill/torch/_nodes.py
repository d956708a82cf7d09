"""What tracing has recorded about the nodes of an FX graph."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

Node = Any  # Of torch.fx.
Example = Any  # A fake tensor: a dtype, a device, and sizes and strides that may be symbolic.

FULL_ALIGNMENT = 16  # In bytes, as TMA and the widest loads need.
DTYPES = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float8_e4m3fn: "float8_e4m3",
    torch.float8_e5m2: "float8_e5m2",
    torch.int8: "int8",
    torch.uint8: "uint8",
    torch.int16: "int16",
    torch.int32: "int32",
    torch.int64: "int64",
    torch.bool: "bool",
}
REASON = "kernmill_reason"  # In a node's `meta`: why it was left to PyTorch.
SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


class UnsupportedError(Exception):
    """An operator stays with PyTorch. The text is the reason."""


def example_of(node: Node) -> Any:
    """A fake tensor, a scalar, a sequence of them, or None."""
    return node.meta.get("val")


def tensors_in(*trees: Any) -> list[Example]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def is_tensor(node: Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


def is_item(node: Node) -> bool:
    """Whether it only picks one of an operator's several results."""
    return node.target is operator.getitem


def is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    return is_operator(node) and (node.target.is_view or name_of(node) == "_unsafe_view")


def is_plain_copy(node: Node) -> bool:
    """Whether it changes at most its operand's strides. Inside a plan that costs nothing."""
    if node.target is not torch.ops.aten._to_copy.default or not any(map(is_tensor, node.all_input_nodes)):
        return False
    old, new = example_of(node.args[0]), example_of(node)
    return bool((old.dtype, old.device) == (new.dtype, new.device))


def is_mutation(node: Node) -> bool:
    if is_operator(node):
        return bool(node.target._schema.is_mutable)
    return name_of(node).endswith("_mutation")  # As a higher-order operator that wraps a user's kernel.


def aliases_of(node: Node) -> Iterator[Node]:
    """The node, its views, and theirs."""
    waiting = [node]
    while waiting:
        yield (alias := waiting.pop())
        waiting += [user for user in alias.users if is_view(user) and user.args[0] is alias]


def is_overwritten(node: Node) -> bool:
    """Whether it is an argument that the graph updates in place."""
    return node.op == "placeholder" and any(
        name_of(user) == "copy_" and user.args[0] is node for user in node.users
    )


def name_of(node: Node) -> str:
    """As in "convolution", for any overload."""
    if is_operator(node):
        return str(node.target._schema.name).removeprefix("aten::")
    return str(getattr(node.target, "__name__", node.target))


def arguments_by_name(graph: Any) -> dict[str, Node]:
    return {node.name: node for node in graph.find_nodes(op="placeholder")}


def last_argument(graph: Any) -> Node:
    return graph.find_nodes(op="placeholder")[-1]


def add_node(graph: Any, target: Any, args: tuple[Any, ...], example: Any, **kwargs: Any) -> Node:
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = example
    return node


def add_traced(graph: Any, target: Any, *args: Any, **kwargs: Any) -> Node:
    examples, options = torch.fx.map_arg((args, kwargs), example_of)
    with tensors_in(examples)[0].fake_mode:
        return add_node(graph, target, args, target(*examples, **options), **kwargs)


def become(node: Node, target: Any, *args: Any, **kwargs: Any) -> None:
    node.target, node.args, node.kwargs = target, args, kwargs


def example_like(example: Example, *, shape: Any = None, strides: Any = None, **changes: Any) -> Example:
    """`changes` may have a dtype and a device. A new shape is row-major unless it has strides."""
    options = {"dtype": example.dtype, "device": example.device} | changes
    with example.fake_mode:
        if shape is not None and strides is None:
            return torch.empty(shape, **options)
        return torch.empty_strided(shape or example.shape, strides or example.stride(), **options)
