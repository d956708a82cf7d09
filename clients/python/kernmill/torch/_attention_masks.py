"""Finds the cheapest form of an attention mask. Models write even a causal one out as a tensor."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernmill.torch._attention_operators import causal_mask
from kernmill.torch._nodes import Node, add_traced, example_of, is_item, is_operator, is_tensor, name_of
from kernmill.torch._sizes import hint, is_same_shape, symbols_in

_MAX_EVALUATED = 1 << 28  # Elements of a constant.
# The least float16. PyTorch adds it in place of -inf when it turns a mask into cuDNN's bias.
_HIDING = -65504


@dataclass
class Masking:
    mask: Node | None = None
    bias: Node | None = None
    causal: str | None = None


class Masks:
    """Of one graph, whose layers mostly share one."""

    def __init__(self) -> None:
        self._constants: dict[Node, bool] = {}
        self._verdicts: dict[tuple[Node, int, int], tuple[str | None, bool]] = {}

    def simplest(self, bias: Node | None, causal: str | None, queries: Any, keys: Any) -> Masking:
        """New nodes go to the graph's insertion point."""
        if bias is None:
            return Masking(causal=causal)
        bias = _unpadded(bias)
        kept = []
        for term in _terms(_mask_behind(bias) or bias):
            alignment, says_more = self._judge(term, queries, keys)
            if says_more or (alignment and causal and alignment != causal):
                kept.append(term)
            causal = causal or alignment
        if kept == [bias]:
            return Masking(bias=bias, causal=causal)
        both = torch.ops.aten.logical_and.default
        mask = reduce(lambda a, b: add_traced(bias.graph, both, a, b), kept) if kept else None
        return Masking(mask=mask, causal=causal)

    def _judge(self, term: Node, queries: Any, keys: Any) -> tuple[str | None, bool]:
        """The causal mask that it implies, if any, and whether it says more than that."""
        if not isinstance(queries, int) or not isinstance(keys, int) or not self._is_constant(term):
            return None, True
        if (term, queries, keys) not in self._verdicts:
            with _disable_current_modes(), torch.no_grad():
                self._verdicts[term, queries, keys] = _verdict(_evaluated(term, {}), queries, keys)
        return self._verdicts[term, queries, keys]

    def _is_constant(self, node: Node) -> bool:
        """In the graph's order, so that a long chain needs no recursion."""
        for each in () if node in self._constants else node.graph.nodes:
            if each not in self._constants:
                self._constants[each] = _is_pure(each) and all(
                    self._constants[source] for source in each.all_input_nodes
                )
        return self._constants[node]


def _is_pure(node: Node) -> bool:
    if not is_operator(node):
        return is_item(node)
    example = example_of(node)
    return (
        torch.Tag.nondeterministic_seeded not in node.target.tags
        and node.target.namespace in ("aten", "prims")
        and not node.target._schema.is_mutable
        and "empty" not in name_of(node)
        and not symbols_in(example)
        and (not is_tensor(node) or example.numel() <= _MAX_EVALUATED)
    )


def _evaluated(node: Node, known: dict[Node, Any]) -> Any:
    if node not in known:
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), lambda each: _evaluated(each, known))
        known[node] = node.target(*arguments, **keywords)
    return known[node]


def _verdict(values: Any, queries: int, keys: int) -> tuple[str | None, bool]:
    seen = values if values.dtype is torch.bool else values == 0
    if values.dtype is not torch.bool and not (seen | (values <= _HIDING)).all():
        return None, True
    if seen.all():
        return None, False
    if queries * keys > _MAX_EVALUATED or not seen.any(-1).all():
        return None, True  # A bias that lowers all of a row's scores alike hides none of them.
    for alignment in ("top_left", "bottom_right") if queries <= keys else ("bottom_right", "top_left"):
        allowed = causal_mask(queries, keys, alignment, seen.device)
        if not allowed.all() and not (seen & ~allowed).any():
            return alignment, bool((allowed & ~seen).any())
    return None, True


def _unpadded(node: Node) -> Node:
    """What broadcasts to the same values. PyTorch pads a bias's rows to align them, and slices them again."""
    while True:
        name, source = name_of(node), next(iter(node.args), node)
        if name == "slice" and name_of(source) == "constant_pad_nd" and _undoes(node, source):
            node = source.args[0]
        elif (
            name in ("expand", "alias", "detach")
            or (name == "clone" and not _is_strided_along_keys(source))
            or (name in ("slice", "_to_copy") and _is_like(node, source))
        ):
            node = source
        else:
            return node


def _is_strided_along_keys(node: Node) -> bool:
    return any(hint(step) > 1 for step in example_of(node).stride()[-1:])


def _is_like(node: Node, source: Node) -> bool:
    new, old = example_of(node), example_of(source)
    return (new.dtype, new.device) == (old.dtype, old.device) and is_same_shape(new.shape, old.shape)


def _undoes(cut: Node, padded: Node) -> bool:
    starts_at_zero = len(cut.args) == 4 and cut.args[2] in (0, None)
    pads_after = len(padded.args[1]) == 2 and padded.args[1][0] == 0
    return starts_at_zero and pads_after and _is_like(cut, padded.args[0])


def _mask_behind(bias: Node) -> Node | None:
    """The condition of where(mask, 0, -inf)."""
    if name_of(bias) != "where" or not is_same_shape(example_of(bias).shape, example_of(bias.args[0]).shape):
        return None
    shown, hidden = map(_number_in, bias.args[1:])
    is_hiding = hidden == -math.inf or (hidden == _HIDING and _is_made_for_attention(bias))
    return bias.args[0] if shown == 0 and is_hiding else None


def _is_made_for_attention(node: Node) -> bool:
    return any("scaled_dot_product_attention" in name for name, _ in node.meta.get("source_fn_stack", ()))


def _number_in(node: Any) -> Any:
    if not isinstance(node, torch.fx.Node):
        return node
    position = {"scalar_tensor": 0, "full": 1}.get(name_of(node))
    return None if position is None else node.args[position]


def _terms(mask: Node) -> list[Node]:
    """All must allow a key. Each is smaller than their product, and some are constants."""
    mask = _unpadded(mask)
    if name_of(mask) in ("bitwise_and", "logical_and") and all(
        isinstance(each, torch.fx.Node) and example_of(each).dtype is torch.bool for each in mask.args
    ):
        return [term for each in mask.args for term in _terms(each)]
    return [mask]
