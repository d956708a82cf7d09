"""Rewrites an ATen graph so that more of it can be translated. PyTorch can still run the result."""

import operator
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from kernmill.torch._aten import translation_for
from kernmill.torch._attention import rewrite_attention
from kernmill.torch._nodes import (
    REASON,
    Node,
    add_node,
    add_traced,
    aliases_of,
    become,
    example_like,
    example_of,
    is_item,
    is_mutation,
    is_plain_copy,
    is_tensor,
    is_view,
    name_of,
)
from kernmill.torch._operators import draw_seeds, index_put_, no_elements
from kernmill.torch._placement import move_constructors, pass_scalars_as_tensors
from kernmill.torch._sizes import Symbols, bytes_of, is_same, is_same_shape

aten = torch.ops.aten

_LARGE_BYTES = 4 << 20  # Writing as much takes about as long as a launch of PyTorch's.
_BLOCK_MASKS = {"flex_attention": 4, "flex_attention_backward": 9}  # Their places among the arguments.
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def prepare(module: Any, device: Any, symbols: Symbols) -> None:
    graph = module.graph
    rewrite_attention(graph)
    for node in list(graph.nodes):
        if node.op == "call_function":
            _simplify(module, node)
    _gather_first(graph)
    _skip_whole_slices(graph)
    graph.eliminate_dead_code()
    _update_large_inputs_in_place(graph)
    _seed_dropouts(graph, device)
    if device.type == "cuda":
        move_constructors(graph, device)
    pass_scalars_as_tensors(graph, device, symbols)
    _merge_repeats(graph)
    _unshare_free_values(graph)


def _simplify(module: Any, node: Node) -> None:
    example, name = example_of(node), name_of(node)
    if name == "_assert_tensor_metadata":
        module.graph.erase_node(node)
    elif name == "copy_":
        module.graph.output_node().replace_input_with(node, node.args[0])
    elif name in _BLOCK_MASKS:
        _drop_block_lists(node, _BLOCK_MASKS[name])
    elif is_item(node) and isinstance(results := example_of(node.args[0]), list | tuple):
        if results[node.args[1]] is None and translation_for(node.args[0]):
            for user in list(node.users):
                user.replace_input_with(node, None)
    elif (
        not is_tensor(node)
        or not translation_for(node)
        or is_view(node)
        or example.layout is not torch.strided
    ):
        return
    elif (
        0 in (sizes := [size for size in example.shape if isinstance(size, int)])
        and len(sizes) == example.dim()
    ):
        become(
            node, no_elements, sizes, [int(step) for step in example.stride()], example.dtype, example.device
        )
    elif name == "lift_fresh_copy" and node.args[0].op == "get_attr" and is_same(example.numel(), 1):
        with unset_fake_temporarily():
            value = operator.attrgetter(node.args[0].target)(module).item()
        become(
            node, aten.full.default, list(example.shape), value, dtype=example.dtype, device=example.device
        )


def _drop_block_lists(node: Node, position: int) -> None:
    """Neither our kernels nor eager mode read them, and a graph may take a sort to make them."""
    block_mask = node.args[position]
    node.update_arg(position, torch.fx.map_arg(block_mask, lambda part: None if is_tensor(part) else part))


def _gather_first(graph: Any) -> None:
    """A cross-entropy picks one of each row's log-probabilities, so only those need be computed."""

    def picked(source: Node, dim: int, index: Node) -> Node:
        if source.target in _CASTS and example_of(source.args[0]).device == example_of(source).device:
            return add_traced(
                graph,
                aten._to_copy.default,
                picked(source.args[0], dim, index),
                dtype=example_of(source).dtype,
            )
        if source.target is aten.sub.Tensor and all(
            isinstance(each, torch.fx.Node) and is_tensor(each) for each in source.args
        ):
            terms, rows = map(example_of, source.args)
            if is_same_shape(terms.shape, example_of(source).shape) and is_same_shape(
                rows.shape, example_of(index).shape
            ):
                return add_traced(
                    graph, source.target, picked(source.args[0], dim, index), source.args[1], **source.kwargs
                )
        return add_traced(graph, aten.gather.default, source, dim, index)

    for node in graph.find_nodes(op="call_function", target=aten.gather.default):
        source, dim, index = node.args[:3]
        picks_one = example_of(index).dim() > 0 and is_same(example_of(index).shape[dim], 1)
        if picks_one and source.target in (aten.sub.Tensor, *_CASTS):
            with graph.inserting_before(node):
                found = picked(source, dim, index)
            if example_of(found).is_contiguous():
                node.replace_all_uses_with(found)


def _skip_whole_slices(graph: Any) -> None:
    """With dynamic shapes, each colon in `cache[:, :, at] = new` is a slice and a copy back."""

    def is_whole(part: Node, whole: Node) -> bool:
        a, b = example_of(part), example_of(whole)
        return (
            a.dtype is b.dtype and is_same_shape(a.shape, b.shape) and is_same_shape(a.stride(), b.stride())
        )

    for put in graph.find_nodes(op="call_function", target=aten.index_put.default):
        while name_of(put.args[0]) == "slice" and is_whole(put.args[0], put.args[0].args[0]):
            put.update_arg(0, put.args[0].args[0])
    for back in graph.find_nodes(op="call_function", target=aten.slice_scatter.default):
        put = back.args[1]
        if put.target is aten.index_put.default and is_whole(put, back) and not _is_returned(back):
            back.replace_all_uses_with(put)


def _update_large_inputs_in_place(graph: Any) -> None:
    """With indices along several axes, a plan scatters into a view of the input, and so writes all of it."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, put = copy.args[:2]
        if (
            target.op != "placeholder"
            or put.target is not aten.index_put.default
            or put.args[0] is not target
            or _has_one_index(put)
        ):
            continue
        old, new = example_of(target), example_of(put)
        if (
            bytes_of(old) >= max(_LARGE_BYTES, 8 * bytes_of(example_of(put.args[2])))
            and is_same_shape(old.stride(), new.stride())
            and set(target.users) == {put, copy}
            and not copy.users
            and not _is_returned(put)
        ):
            put.target = index_put_
            put.meta[REASON] = "it changes a small part of a large input, which a plan would write whole"
            graph.erase_node(copy)


def _is_returned(node: Node) -> bool:
    return any(user.op == "output" for alias in aliases_of(node) for user in alias.users)


def _has_one_index(put: Node) -> bool:
    dtypes = [example_of(index).dtype for index in put.args[1] if index is not None]
    return dtypes in ([torch.int64], [torch.int32])


def _seed_dropouts(graph: Any, device: Any) -> None:
    dropouts = [
        node
        for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default)
        if node.args[2] is not False and example_of(node)[0].device == device
    ]
    if not dropouts:
        return
    # Each seed is an input of its own, so that the layers' kernels are alike.
    examples = example_like(example_of(dropouts[0])[0], shape=[len(dropouts)], dtype=torch.int64)
    with examples.fake_mode:
        example = examples.new_empty(2)[1]  # Half of them are aligned to only 8 bytes.
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        seeds = add_node(graph, draw_seeds, (len(dropouts), device), [example] * len(dropouts))
        for position, node in enumerate(dropouts):
            seed = add_node(graph, operator.getitem, (seeds, position), example)
            become(node, torch.ops.kernmill.dropout.default, *node.args[:2], seed)


def _merge_repeats(graph: Any) -> None:
    """Each layer makes the same attention mask. The daemon cannot see that across plans."""
    first: dict[str, Node] = {}
    for node in list(graph.nodes):
        if is_mutation(node):
            first.clear()
        if not translation_for(node) or not is_tensor(node):
            continue
        if any(
            user.op == "output" or is_mutation(user) for alias in aliases_of(node) for user in alias.users
        ):
            continue  # It must have memory of its own.
        twin = first.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
        if twin is not node:
            node.replace_all_uses_with(twin)
            graph.erase_node(node)


def _unshare_free_values(graph: Any) -> None:
    """Numbers and copies of arguments cost a plan nothing, but one that plans shared would be written to
    memory. So each reader gets its own."""
    for node in list(graph.nodes):
        if translation_for(node) and is_tensor(node) and (_is_number(node) or _is_copy_of_argument(node)):
            for user in sorted(node.users)[1:]:
                if user.op != "output" and not is_view(user) and translation_for(user):
                    with graph.inserting_before(user):
                        user.replace_input_with(node, graph.node_copy(node))


def _is_number(node: Node) -> bool:
    return not example_of(node).dim() and not node.all_input_nodes


def _is_copy_of_argument(node: Node) -> bool:
    """And neither of the two ever changes."""
    if not is_plain_copy(node) or node.args[0].op != "placeholder":
        return False
    aliases = (*aliases_of(node.args[0]), *aliases_of(node))
    return not any(is_mutation(user) for alias in aliases for user in alias.users)
