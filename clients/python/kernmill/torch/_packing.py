"""Saves many small tensors, such as the statistics and the weights of batch norms, as one."""

import operator
from itertools import accumulate
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import GradAOTOutput

from kernmill.torch._nodes import (
    FULL_ALIGNMENT,
    Node,
    add_node,
    add_traced,
    arguments_by_name,
    example_of,
    is_item,
    is_mutation,
    is_tensor,
    last_argument,
)
from kernmill.torch._operators import parts_of
from kernmill.torch._sizes import bytes_of, symbols_in

aten = torch.ops.aten

_MAX_ELEMENTS = 4096
_MIN_PARTS = 32
_PARTS_AT_ONCE = 64
_OFFSET = "kernmill_offset"  # In a part's `meta`.


def pack_small_tensors(forward: Any, backward: Any, saved: list[Node]) -> list[Node]:
    """Gives what is then saved. The host limits the training of a convolutional network, and pays for each
    saved tensor several times over."""
    placeholders = arguments_by_name(backward)
    parts = list(filter(_is_small, _copyable(backward, saved, placeholders)))
    parts = [node for node in parts if example_of(node).device == example_of(parts[0]).device]
    if len(parts) < _MIN_PARTS:
        return saved
    parts.sort()  # Into the graph's order.
    whole = _concatenate(forward, parts)
    with backward.inserting_before(placeholders[parts[0].name]):
        given = backward.placeholder("small_tensors")
    given.meta["val"] = example_of(whole)
    sizes = [example_of(part).numel() for part in parts]
    offsets = accumulate(sizes, initial=0)
    with backward.inserting_before(last_argument(backward).next):
        pieces = add_traced(backward, parts_of, given, sizes)
        for position, part in enumerate(parts):
            piece = add_node(backward, operator.getitem, (pieces, position), example_of(pieces)[position])
            piece.meta[_OFFSET] = next(offsets)
            shaped = add_traced(backward, aten.view.default, piece, list(example_of(part).shape))
            placeholders[part.name].replace_all_uses_with(shaped)
    for part in parts:
        backward.erase_node(placeholders[part.name])
    others = set(parts[1:])
    return [whole if node is parts[0] else node for node in saved if node not in others]


def is_part(node: Node) -> bool:
    """Such a tensor is as good as an argument of the backward pass."""
    return is_item(node) and node.args[0].target is parts_of


def whole_of(part: Node) -> Node:
    return part.args[0].args[0]


def offset_of(part: Node) -> int:
    """In elements."""
    return int(part.meta[_OFFSET])


def _concatenate(graph: Any, parts: list[Node]) -> Node:
    """Each group is joined as soon as it is complete, so few parts pass from one plan to the next."""
    groups = []
    for start in range(0, len(parts), _PARTS_AT_ONCE):
        group = parts[start : start + _PARTS_AT_ONCE]
        last = last_argument(graph) if group[-1].op == "placeholder" else group[-1]
        with graph.inserting_before(last.next):
            flat = [add_traced(graph, aten.view.default, part, [-1]) for part in group]
            groups.append(add_traced(graph, aten.cat.default, flat))
    with graph.inserting_before(graph.output_node()):
        return add_traced(graph, aten.cat.default, groups) if len(groups) > 1 else groups[0]


def _copyable(backward: Any, saved: list[Node], placeholders: dict[str, Node]) -> list[Node]:
    """A custom gradient may update what it saved, or read a buffer that is set between the passes."""
    results = backward.output_node().meta.get("desc", ())
    trained = {each.grad_of for each in results if isinstance(each, GradAOTOutput)}
    return [
        node
        for node in saved
        if node.name in placeholders
        and not any(map(is_mutation, placeholders[node.name].users))
        and not node.meta.get("saved_tensor_with_no_vc_check")
        and (node.op == "call_function" or node.meta.get("desc") in trained)
    ]


def _is_small(node: Node) -> bool:
    if not is_tensor(node):
        return False
    example = example_of(node)
    return (
        example.dtype is torch.float32
        and example.layout is torch.strided
        and not symbols_in(example)
        and example.is_contiguous()
        and 0 < example.numel() <= _MAX_ELEMENTS
        and bytes_of(example) % FULL_ALIGNMENT == 0  # So each part is as well aligned as the whole.
    )
