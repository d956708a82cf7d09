"""Splits a training step into its two passes, and decides how the tensors between them are stored."""

import math
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition

from kernmill.torch._attention import rewrite_attention
from kernmill.torch._images import CHANNELS_LAST, better_strides, could_be_image, has_channels_last, images_in
from kernmill.torch._nodes import (
    Node,
    add_node,
    add_traced,
    aliases_of,
    arguments_by_name,
    example_like,
    example_of,
    is_item,
    is_tensor,
    is_view,
    last_argument,
    name_of,
)
from kernmill.torch._packing import pack_small_tensors
from kernmill.torch._padding import pad_odd_rows
from kernmill.torch._recomputation import recompute_activations
from kernmill.torch._sizes import bytes_of, symbols_in

aten = torch.ops.aten

_MUCH_LARGER = 8


def partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> tuple[Any, Any]:
    for alias in joint.graph.find_nodes(op="call_function", target=aten.alias.default):
        # Autograd makes two of each result that it saves, and would save one of them in the result's place.
        alias.replace_all_uses_with(alias.args[0], delete_user_cb=lambda user: user.op != "output")
    for norm in joint.graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        if norm.args[7]:  # In training it does not read the running statistics, which would be saved.
            norm.args = (*norm.args[:3], None, None, *norm.args[5:])
    rewrite_attention(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    output = forward.graph.output_node()
    results = list(output.args[0])
    images = images_in(forward.graph)
    results[num_fwd_outputs:] = recompute_activations(
        backward.graph, results[num_fwd_outputs:], images, results[:num_fwd_outputs]
    )
    placeholders = arguments_by_name(backward.graph)
    changing = _inputs_to_copy(forward.graph, backward.graph)
    results[num_fwd_outputs:] = _with_copies(forward.graph, results[num_fwd_outputs:], changing)
    for position, node in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if (
            not is_tensor(node)
            or node.op != "call_function"
            or is_view(node)
            or node.name not in placeholders
        ):
            continue
        if results.count(node) == 1 and not any(map(is_view, node.users)):
            stored = _stored_form(node, is_image=node in images)
            if stored is not None:
                results[position] = _convert(node, placeholders[node.name], stored)
    results[num_fwd_outputs:] = pack_small_tensors(forward.graph, backward.graph, results[num_fwd_outputs:])
    output.args = (tuple(results),)
    _release_weights_first(backward.graph)
    pad_odd_rows(backward.graph)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _inputs_to_copy(forward: Any, backward: Any) -> set[Node]:
    """Those that may have changed when the backward pass reads them, where eager mode would have saved what
    it computed from them: what the forward pass overwrites, and attention's masks, which callers refill."""
    updated = {copy.args[0] for copy in forward.find_nodes(op="call_function", target=aten.copy_.default)}
    gradients = backward.find_nodes(op="call_function", target=torch.ops.kernmill.attention_backward.default)
    masks = {_views_behind(each.args[6])[0].name for each in gradients if each.args[6] is not None}
    return {
        node
        for node in forward.find_nodes(op="placeholder")
        if node in updated or any(alias.name in masks for alias in aliases_of(node))
    }


def _with_copies(graph: Any, saved: list[Node], inputs: set[Node]) -> list[Node]:
    """The saved tensors, with copies in place of these inputs and of their views."""
    aliases = {alias for node in inputs for alias in aliases_of(node)}
    last_input = last_argument(graph) if inputs else None

    @cache
    def copied(node: Node) -> Node:
        if node in inputs or name_of(node) == "as_strided":  # Its offset is into the input's storage.
            with graph.inserting_after(last_input if node in inputs else node):
                return add_node(graph, aten._to_copy.default, (node,), example_like(example_of(node)))
        source = copied(node.args[0])
        with graph.inserting_before(graph.output_node()):
            return add_traced(graph, node.target, source, *node.args[1:], **node.kwargs)

    return [copied(node) if node in aliases else node for node in saved]


def _release_weights_first(graph: Any) -> None:
    """Of a layer's two gradients, a much smaller one comes first. For a vocabulary's layer that releases the
    saved weights before their own gradient takes as much again."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    products = graph.find_nodes(op="call_function", target=aten.mm.default)
    for large, small in pairwise(products):
        ours, theirs = ([_views_behind(operand) for operand in each.args] for each in (large, small))
        bases = {chain[0] for chain in theirs}
        if (
            bytes_of(example_of(large)) >= _MUCH_LARGER * bytes_of(example_of(small))
            and any(chain[0] in bases for chain in ours)
            and all(positions[base] < positions[large] for base in bases)
            and not symbols_in([example_of(each) for chain in theirs for each in chain])
        ):
            for node in dict.fromkeys((*theirs[0], *theirs[1], small)):
                if positions[node] > positions[large]:
                    large.prepend(node)
                    positions[node] = positions[large]


def _views_behind(node: Node) -> list[Node]:
    """From the tensor that has the memory to the node."""
    return [*_views_behind(node.args[0]), node] if is_view(node) and not is_item(node) else [node]


def _stored_form(node: Node, *, is_image: bool) -> Any:
    """No user sees a saved tensor. So an image can have its channels last, as convolutions read and write
    them, and a pool's indices can be narrow."""
    example = example_of(node)
    if not could_be_image(example) or not (example.is_contiguous() or has_channels_last(example)):
        return None
    changes: dict[str, Any] = {}
    if is_image and (strides := better_strides(example)):
        changes["strides"] = strides
    if is_item(node) and node.args[1] == 1 and name_of(node.args[0]) == "max_pool2d_with_indices":
        pixels = math.prod(example_of(node.args[0].args[0]).shape[-2:])
        if isinstance(pixels, int) and pixels <= 2**31:
            changes["dtype"] = torch.int16 if pixels <= 2**15 else torch.int32
    return example_like(example, **changes) if changes else None


def _copy_as(source: Node, example: Any) -> Node:
    memory_format = torch.contiguous_format if example.is_contiguous() else CHANNELS_LAST[example.dim()]
    options = {"dtype": example.dtype, "memory_format": memory_format}
    return add_node(source.graph, aten._to_copy.default, (source,), example, **options)


def _convert(saved: Node, placeholder: Node, stored: Any) -> Node:
    """Both graphs stay ones that PyTorch can run. In a plan neither copy costs anything."""
    graph, users = placeholder.graph, list(placeholder.users)
    with graph.inserting_after(last_argument(graph)):
        restored = _copy_as(placeholder, example_of(placeholder))
    for user in users:
        user.replace_input_with(placeholder, restored)
    placeholder.meta["val"] = stored
    with saved.graph.inserting_after(saved):
        copy = _copy_as(saved, stored)
    copy.meta = saved.meta | copy.meta
    return copy
