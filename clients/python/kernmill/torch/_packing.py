"""Saves many small tensors, such as the statistics of batch norms, as one."""

import operator
from typing import Any

import torch

from kernmill.torch._nodes import (
    FULL_ALIGNMENT,
    Node,
    add_node,
    add_traced,
    example_of,
    is_item,
    is_tensor,
    last_argument,
)
from kernmill.torch._operators import parts_of
from kernmill.torch._sizes import bytes_of, symbols_in

aten = torch.ops.aten

_MAX_ELEMENTS = 4096
_MIN_PARTS = 32


def pack_small_tensors(forward: Any, backward: Any, saved: list[Node]) -> list[Node]:
    """Gives what is then saved. The host limits the training of a convolutional network, and pays for each
    saved tensor several times over."""
    placeholders = {node.name: node for node in backward.find_nodes(op="placeholder")}
    parts = [node for node in saved if node.name in placeholders and _is_small(node)]
    parts = [node for node in parts if example_of(node).device == example_of(parts[0]).device]
    if len(parts) < _MIN_PARTS:
        return saved
    with forward.inserting_before(forward.output_node()):
        flat = [add_traced(forward, aten.view.default, part, [-1]) for part in parts]
        whole = add_traced(forward, aten.cat.default, flat)
    whole.meta = parts[0].meta | whole.meta
    with backward.inserting_before(placeholders[parts[0].name]):
        given = backward.placeholder("small_tensors")
    given.meta["val"] = example_of(whole)
    sizes = [example_of(part).numel() for part in parts]
    with backward.inserting_before(last_argument(backward).next):
        pieces = add_traced(backward, parts_of, given, sizes)
        for position, part in enumerate(parts):
            piece = add_node(backward, operator.getitem, (pieces, position), example_of(pieces)[position])
            shaped = add_traced(backward, aten.view.default, piece, list(example_of(part).shape))
            placeholders[part.name].replace_all_uses_with(shaped)
    for part in parts:
        backward.erase_node(placeholders[part.name])
    others = set(parts[1:])
    return [whole if node is parts[0] else node for node in saved if node not in others]


def is_part(node: Node) -> bool:
    """Such a tensor is as good as an argument of the backward pass."""
    return is_item(node) and node.args[0].target is parts_of


def _is_small(node: Node) -> bool:
    if node.op != "call_function" or not is_tensor(node):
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
