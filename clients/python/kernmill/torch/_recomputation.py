"""Computes a convolutional network's largest activations again in the backward pass.

The partitioner saves both a norm's input and the activation after it, since a convolution reads the second.
One pass over memory gives it back. The largest belong to the first layers, so that happens when most saved
tensors are gone.
"""

from typing import Any

import torch

from kernmill.torch._nodes import (
    Node,
    add_traced,
    arguments_by_name,
    example_of,
    is_operator,
    is_tensor,
    name_of,
)
from kernmill.torch._sizes import bytes_of, symbols_in

aten = torch.ops.aten

_MIN_BYTES = 8 << 20  # Below this a launch costs about as much as the pass over memory.
_MOST_OF_SAVED = 1 / 8
_MUCH_SMALLER = 64


def recompute_activations(
    backward: Any, saved: list[Node], images: set[Node], results: list[Node]
) -> list[Node]:
    """Gives what is then saved. `results` are the user's, which stay in memory anyway."""
    placeholders = arguments_by_name(backward)
    sizes = {
        node: bytes_of(example_of(node))
        for node in saved
        if is_tensor(node) and node.name in placeholders and not symbols_in(example_of(node))
    }
    allowance = sum(sizes.values()) * _MOST_OF_SAVED
    replacements: dict[Node, list[Node]] = {}
    saved_images = [node for node in sizes if node in images]
    sources = {node for node in saved_images if not _is_pointwise(node)}  # These stay saved.
    for node in sorted(filter(_is_pointwise, saved_images), key=sizes.__getitem__, reverse=True):
        if not _MIN_BYTES <= sizes[node] <= allowance or node in results or saved.count(node) > 1:
            continue
        steps, operands = _formula_of(node, sizes)
        large = [each for each in operands if not _is_much_smaller(each, node)]
        if len(large) == 1 and large[0] in sources:
            replacements[node] = _recompute(steps, operands, large[0], placeholders)
            allowance -= sizes[node]
    return [each for node in saved for each in replacements.get(node, [node])]


def _is_pointwise(node: Node) -> bool:
    if not is_operator(node) or torch.Tag.nondeterministic_seeded in node.target.tags:
        return False
    return torch.Tag.pointwise in node.target.tags or name_of(node) == "_to_copy"


def _is_much_smaller(node: Node, than: Node) -> bool:
    if not is_tensor(node) or symbols_in(example_of(node)):
        return False
    return bytes_of(example_of(node)) * _MUCH_SMALLER <= bytes_of(example_of(than))


def _formula_of(result: Node, saved: dict[Node, int]) -> tuple[list[Node], list[Node]]:
    """The large pointwise nodes that lead to it, in their order, and what they read."""
    steps: list[Node] = []
    operands: list[Node] = []
    waiting, seen = [result], {result}
    while waiting:
        node = waiting.pop()
        if node is result or (
            _is_pointwise(node) and node not in saved and not _is_much_smaller(node, result)
        ):
            steps.append(node)
            waiting += [each for each in node.all_input_nodes if each not in seen]
            seen.update(node.all_input_nodes)
        else:
            operands.append(node)
    return sorted(steps), operands


def _recompute(
    steps: list[Node], operands: list[Node], source: Node, placeholders: dict[str, Node]
) -> list[Node]:
    """Gives what is saved in the last step's place: copies of the small operands, which may change."""
    result = steps[-1]
    old = placeholders[result.name]
    forward, backward = result.graph, old.graph
    values, copies = {source: placeholders[source.name]}, []
    for position, operand in enumerate(each for each in operands if each is not source):
        name = f"{result.name}_operand{position}"  # The two passes match saved tensors by name.
        with forward.inserting_before(result):
            copies.append(add_traced(forward, aten._to_copy.default, operand))
        copies[-1]._rename(name)
        with backward.inserting_before(old):
            values[operand] = backward.placeholder(name)
        values[operand].meta["val"] = example_of(copies[-1])
    with backward.inserting_before(min(old.users)):
        for step in steps:
            values[step] = backward.node_copy(step, values.__getitem__)
    old.replace_all_uses_with(values[result])
    backward.erase_node(old)
    return copies
