"""Brings the operands of a graph's operators to the one device on which its plans run."""

from collections import Counter
from typing import Any

import torch

from kernmill.torch._aten import translation_for
from kernmill.torch._nodes import (
    DTYPES,
    Node,
    add_node,
    become,
    example_like,
    example_of,
    is_tensor,
    name_of,
    tensors_in,
)
from kernmill.torch._operators import scalar_on
from kernmill.torch._sizes import Symbols

# Each takes a tensor in the place of a scalar.
_BINARY = ("add", "sub", "rsub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge")
# `x[...] = 1` makes its number a tensor on the CPU, and gives it to one of these.
_FILLS = ("fill", "masked_fill", "copy")
_TRANSFERS = ("_to_copy", "index", "index_put")


def device_of(graph: Any) -> Any:
    """Where its plans run: on the GPU that has most of its tensors, or else on the CPU."""
    counts = Counter(each.device for each in tensors_in([example_of(node) for node in graph.nodes]))
    return next((device for device, _ in counts.most_common() if device.type == "cuda"), torch.device("cpu"))


def _is_pointwise(node: Node) -> bool:
    return translation_for(node) is not None and torch.Tag.pointwise in node.target.tags


def move_constructors(graph: Any, device: Any) -> None:
    """What is made on the CPU from nothing, only to be sent to the GPU, is made on the GPU.

    The transfer would keep a CUDA graph from capturing the step.
    """

    def takes_either(user: Node, node: Node) -> bool:
        if not is_tensor(user) or example_of(user).device != device:
            return False
        takes_scalars = _is_pointwise(user) or name_of(user) in _FILLS
        return (example_of(node).dim() == 0 and takes_scalars) or name_of(user) in _TRANSFERS

    def operands(node: Node) -> list[Node]:
        return [each for each in node.all_input_nodes if tensors_in(example_of(each))]

    movable = {
        node
        for node in graph.nodes
        if translation_for(node)
        and is_tensor(node)
        and example_of(node).is_cpu
        and example_of(node).dtype in DTYPES
    }
    waiting = list(movable)
    while waiting:
        node = waiting.pop()
        if node in movable and not (
            movable.issuperset(operands(node))
            and all(user in movable or takes_either(user, node) for user in node.users)
        ):
            movable.remove(node)
            waiting += [*operands(node), *node.users]
    for node in graph.nodes:
        if node in movable:
            if any(argument.name == "device" for argument in node.target._schema.arguments):
                node.update_kwarg("device", device)
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), example_of)
            with example_of(node).fake_mode:
                node.meta["val"] = node.target(*args, **kwargs)


def pass_scalars_as_tensors(graph: Any, device: Any, symbols: Symbols) -> None:
    """A number that changes between calls, such as a learning rate, must not be part of a workload."""
    made: dict[tuple[Node, Any], Node] = {}
    for node in list(graph.nodes):
        if not is_tensor(node) or example_of(node).device != device:
            continue
        result = example_of(node)
        # A tensor with no axes has no say in the result's dtype, unless it meets only others like it.
        keeps_dtype = result.dim() > 0 or result.dtype in (torch.float32, torch.int64)
        if not (_is_pointwise(node) and keeps_dtype) or result.dtype not in DTYPES:
            continue
        for operand in node.all_input_nodes:
            dtype = _dtype_as_tensor(node, operand, device, symbols)
            if dtype is None:
                continue
            if (operand, dtype) not in made:
                example = example_like(result, shape=(), dtype=dtype)
                with graph.inserting_before(node):
                    made[operand, dtype] = add_node(graph, scalar_on, (operand, dtype, device), example)
            node.replace_input_with(operand, made[operand, dtype])
            if not is_tensor(operand):
                become(node, getattr(torch.ops.aten, name_of(node)).Tensor, *node.args, **node.kwargs)


def _dtype_as_tensor(node: Node, operand: Node, device: Any, symbols: Symbols) -> Any:
    """None unless the operand is a scalar that a plan cannot read as it is."""
    example = example_of(operand)
    if isinstance(example, torch.Tensor):
        if example.dim() > 0 or (example.device == device and example.dtype in DTYPES):
            return None
        return (
            torch.float32
            if example.dtype is torch.float64
            else example.dtype
            if example.dtype in DTYPES
            else None
        )
    if name_of(node) not in _BINARY or node.args[1:] != (operand,) or node.kwargs:
        return None
    if isinstance(example, torch.SymFloat):
        return torch.float32
    return torch.int64 if isinstance(example, torch.SymInt) and not symbols.can_spell(example) else None
