"""Puts our own operators in place of whichever kernel PyTorch chose for `scaled_dot_product_attention`.

A training step is rewritten before it is split, so that its two passes agree on what lies between them.
"""

from typing import Any

import torch

from kernmill.torch._attention_masks import Masks
from kernmill.torch._nodes import (
    REASON,
    Node,
    add_traced,
    aliases_of,
    become,
    example_like,
    example_of,
    is_operator,
    name_of,
)
from kernmill.torch._sizes import is_same, is_same_shape

aten = torch.ops.aten

# Each kernel, and how it aligns a causal mask.
_KERNELS = {
    "_scaled_dot_product_cudnn_attention": "top_left",
    "_scaled_dot_product_efficient_attention": "top_left",
    "_scaled_dot_product_flash_attention": "bottom_right",
    "_scaled_dot_product_flash_attention_for_cpu": "top_left",
}
_MAX_HEAD_SIZE = 256
_CASTS = ("_to_copy", "prims::convert_element_type")
_RESHAPES = ("view", "_unsafe_view", "reshape")


def keep_attention_whole(module: Any) -> None:
    """Takes Dynamo's graph. On a GPU, further tracing spells attention out in float32 if its mask is
    broadcast or strided along the keys, as those of BERT and T5 are."""
    graph, function = module.graph, torch.nn.functional.scaled_dot_product_attention
    nodes = graph.find_nodes(op="call_function", target=function)
    for node in nodes:
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        example = mask.meta.get("example_value") if mask else None
        if example is None or example.requires_grad or not example.dim() or is_same(example.stride(-1), 1):
            continue
        with graph.inserting_before(node):
            dense = graph.call_method("contiguous", (mask,))
        node.replace_input_with(mask, dense)
    if nodes:
        module.recompile()


def rewrite_attention(graph: Any) -> None:
    masks = Masks()
    for forward in [node for node in graph.nodes if is_operator(node) and name_of(node) in _KERNELS]:
        backward = _backward_of(forward)
        if reason := forward.meta.get(REASON) or _obstacle(forward, backward):
            for node in filter(None, (forward, backward)):
                node.meta[REASON] = reason
        else:
            _rewrite(forward, backward, masks)


def _named(node: Node) -> dict[str, Any]:
    parameters = node.target._schema.arguments
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | node.kwargs
    return {each.name: given.get(each.name, each.default_value) for each in parameters}


def _items(node: Node) -> dict[int, Node]:
    """Those of its results that are taken, by position."""
    return {user.args[1]: user for user in node.users}


def _readers_of_state(forward: Node) -> set[Node]:
    """Of the results that the kernel keeps for its backward pass."""
    aliases = {alias for item in forward.users if item.args[1] > 0 for alias in aliases_of(item)}
    return {user for alias in aliases for user in alias.users} - aliases


def _backward_of(forward: Node) -> Node | None:
    name = f"{name_of(forward)}_backward"
    return next((node for node in _readers_of_state(forward) if name_of(node) == name), None)


def _obstacle(forward: Node, backward: Node | None) -> str | None:
    given = _named(forward)
    q, k, v = (example_of(given[name]) for name in ("query", "key", "value"))
    if given["dropout_p"]:
        return "with dropout PyTorch's kernel is faster"
    if q.is_cuda and (q.dtype is torch.float32 or torch.cuda.get_device_capability(q.device) < (8, 0)):
        return "without tensor cores PyTorch's kernel is faster"
    if q.dtype is torch.float64:
        return f"it uses {q.dtype}"
    # The caches of keys and of values come with a symbol each, and this makes one of them.
    torch._check(k.shape[-2] == v.shape[-2])
    if q.dim() != 4 or not is_same_shape(k.shape[:3], v.shape[:3]) or not is_same(q.shape[0], k.shape[0]):
        return "its queries, keys and values differ in their batches or heads"
    if not all(isinstance(size, int) for size in (q.shape[1], k.shape[1], q.shape[3], v.shape[3])):
        return "the number or the size of its heads changes between calls"
    if max(q.shape[3], v.shape[3]) > _MAX_HEAD_SIZE:
        return f"its heads have more than {_MAX_HEAD_SIZE} elements"
    if _readers_of_state(forward) - {backward}:
        return "its log-sum-exp is read"
    if backward and (bias_gradient := _items(backward).get(3)) and bias_gradient.users:
        return "its mask needs a gradient"
    return None


def _rewrite(forward: Node, backward: Node | None, masks: Masks) -> None:
    given, graph = _named(forward), forward.graph
    q, k, v = (given[name] for name in ("query", "key", "value"))
    queries, keys = example_of(q).shape[2], example_of(k).shape[2]
    causal = _KERNELS[name_of(forward)] if given["is_causal"] else None
    if causal and is_same(queries, keys):
        causal = "top_left"
    with graph.inserting_before(forward):
        masking = masks.simplest(given.get("attn_bias", given.get("attn_mask")), causal, queries, keys)
        k, v, sums = _with_shared_heads(k, v, backward)
    arguments = (q, k, v, masking.mask, masking.bias, masking.causal, given["scale"])

    y = example_of(forward)[0]
    lse = example_like(y, shape=y.shape[:3], dtype=torch.float32)
    become(forward, torch.ops.kernmill.attention.default, *arguments, backward is not None)
    forward.meta["val"] = (y, lse if backward else None)
    if backward:
        dy = backward.args[0]
        saved = _items(forward)[0], _items(forward)[1]
        saved[1].meta["val"] = lse
        become(backward, torch.ops.kernmill.attention_backward.default, dy, *saved, *arguments)
        _give_gradients(backward, (k, v), sums)


def _with_shared_heads(k: Node, v: Node, backward: Node | None) -> tuple[Node, Node, list[Node]]:
    """Many models copy each head of keys for all the queries' heads that share it. Gives the keys and the
    values from before that, and the sums that undo the copies in the backward pass."""
    sources = [_before_repeat(x) for x in (k, v)]
    sums = [_sum_over_copies(_items(backward).get(position)) for position in (1, 2)] if backward else []
    if not all((*sources, *sums)):
        return k, v, []
    heads = {example_of(each).shape[1] for each in (*sources, *sums)}
    if len(heads) > 1:
        return k, v, []
    k, v = (_cast(source, example_of(x).dtype) for source, x in zip(sources, (k, v), strict=True))
    return k, v, sums


def _cast(node: Node, dtype: Any) -> Node:
    is_already = example_of(node).dtype is dtype
    return node if is_already else add_traced(node.graph, aten._to_copy.default, node, dtype=dtype)


def _is_cast(node: Node) -> bool:
    return name_of(node) in _CASTS and example_of(node).device == example_of(node.args[0]).device


def _before_repeat(node: Node) -> Node | None:
    """Of [B, G, K, D], where the node is x[:, :, None].expand(B, G, R, K, D).reshape(B, G * R, K, D)."""
    shape = example_of(node).shape
    node = node.args[0] if _is_cast(node) else node
    for names in (_RESHAPES, ("clone",), ("expand",)):
        if name_of(node) not in names:
            return None
        expanded, node = example_of(node).shape, node.args[0]
    while name_of(node) in ("slice", "alias") and is_same_shape(
        example_of(node).shape, example_of(node.args[0]).shape
    ):
        node = node.args[0]
    if name_of(node) != "unsqueeze" or node.args[1] != 2:
        return None
    old = example_of(node.args[0]).shape
    is_repeat = (
        len(old) == 4
        and is_same_shape((*expanded[:2], *expanded[3:]), old)
        and is_same_shape((old[0], *old[2:]), (shape[0], *shape[2:]))
    )
    return node.args[0] if is_repeat and isinstance(old[1], int) else None


def _sum_over_copies(gradient: Node | None) -> Node | None:
    """The gradient of that repeat, if nothing else reads the copies' gradient."""

    def only_user(node: Node | None) -> Node | None:
        return next(iter(node.users)) if node and len(node.users) == 1 else None

    split = only_user(gradient)
    split = only_user(split) if split and _is_cast(split) else split
    total = only_user(split) if split and name_of(split) in _RESHAPES else None
    if total is None or total.target is not aten.sum.dim_IntList or list(total.args[1]) != [2]:
        return None
    whole, parts = example_of(gradient).shape, example_of(total).shape
    is_alike = len(parts) == 5 and is_same_shape((parts[0], *parts[3:]), (whole[0], *whole[2:]))
    return total if is_alike else None


def _give_gradients(backward: Node, operands: tuple[Node, Node], sums: list[Node]) -> None:
    examples = list(example_of(backward)[:3])
    for position, (operand, total) in enumerate(zip(operands, sums, strict=False), 1):
        gradient, wanted = _items(backward)[position], example_of(total)
        examples[position] = gradient.meta["val"] = example_like(
            example_of(operand), shape=example_of(operand).shape
        )
        with backward.graph.inserting_before(total):
            found = add_traced(backward.graph, aten.unsqueeze.default, _cast(gradient, wanted.dtype), 2)
        total.replace_all_uses_with(found)
    backward.meta["val"] = tuple(examples)
