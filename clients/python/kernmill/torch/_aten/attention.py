"""Attention. FlexAttention's score and mask functions become its expressions."""

import math
from typing import Any

import torch

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import arguments_of, translates, translation_for
from kernmill.torch._nodes import Example, UnsupportedError, example_like, example_of, name_of
from kernmill.torch._sizes import Size, is_same
from kernmill.torch._values import Operand, Value, elementwise

_MAX_EXPRESSION = 4096  # A value that is used twice is spelt twice, so some functions grow exponentially.
_LOG2_E = math.log2(math.e)  # The operator's log-sum-exp has base 2.


@translates("kernmill::attention")
def _masked_attention(out: Example, q: Value, k: Value, v: Value, *rest: Any) -> tuple[Value, Value]:
    mask, bias, causal, scale, _ = rest
    inputs = {"q": q, "k": k, "v": v, "mask": mask, "bias": bias}
    y = values.operation("attention", inputs, q.dtype, out[0].shape, causal=causal, scale=scale)
    return y, y.other_result("lse", "float32", q.shape[:3])


@translates("kernmill::attention_backward")
def _masked_attention_backward(out: Example, dy: Value, y: Value, lse: Value, *rest: Any) -> list[Value]:
    q, k, v, mask, bias, causal, scale = rest
    inputs = {"q": q, "k": k, "v": v, "mask": mask, "bias": bias, "y": y, "lse": lse, "dy": dy}
    dq = values.operation("attention_grad", inputs, q.dtype, q.shape, causal=causal, scale=scale)
    return [dq, dq.other_result("dk", q.dtype, k.shape), dq.other_result("dv", q.dtype, v.shape)]


class _Pair:
    """Applies functions of a score, a batch, a head, a query and a key to all of them at once."""

    def __init__(self, shape: tuple[Size, ...]) -> None:
        self.score = Value("float32", shape)
        self.indices = [values.positions(size, axis, len(shape)) for axis, size in enumerate(shape)]
        self.inputs: dict[str, Value] = {}  # What the expressions read.
        self._texts = {self.score: "score"} | {at: f"index({axis})" for axis, at in enumerate(self.indices)}

    def expression(self, function: Any, *arguments: Operand) -> str:
        found = dict(zip(function.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in function.graph.nodes:
            if node.op not in ("placeholder", "output"):
                found[node] = self._apply(node, found)
        [result] = torch.utils._pytree.tree_leaves(function.graph.output_node().args)
        return self._text(found[result])

    def _apply(self, node: Any, found: dict[Any, Operand]) -> Value:
        """With a scalar's four axes in front, as if the function were mapped over them."""
        translate, example = translation_for(node), example_of(node)
        if translate is None or not isinstance(example, torch.Tensor) or example.dim() > 0:
            raise UnsupportedError(f"its score or mask function uses {name_of(node)} on more than scalars")
        if name_of(node) in ("alias", "detach", "clone"):
            return found[node.args[0]]  # type: ignore[no-any-return]
        # Scores are traced in the queries' dtype, but computed in float32.
        out = example_like(example, dtype=torch.float32) if example.is_floating_point() else example
        positional, keywords = arguments_of(node, found.__getitem__)
        return values.cast(translate(out, *positional, **keywords), values.dtype_of(out))

    def _text(self, value: Value) -> str:
        if value not in self._texts:
            self._texts[value] = self._spelt(value) or self._read(value)
        if len(self._texts[value]) > _MAX_EXPRESSION:
            raise UnsupportedError("its score or mask function is too long")
        return self._texts[value]

    def _spelt(self, value: Value) -> str | None:
        made = value.operation
        if made is None:
            return None
        if made.op == "cast":
            return f"{value.dtype}({self._text(made.inputs['x'])})"
        if made.op == "fill" and isinstance(number := made.attributes["value"], int | float | str):
            return f"{value.dtype}({number})"
        if made.op == "elementwise" and "index(" not in made.attributes["expr"]:
            texts = {name: self._text(operand) for name, operand in made.inputs.items()}
            return f"{value.dtype}({values.substituted(made.attributes['expr'], **texts)})"
        return None

    def _read(self, value: Value) -> str:
        """Such as a lookup in a captured tensor. Another kernel computes it, along its own axes."""
        if self._needs_score(value):
            raise UnsupportedError("its score function looks something up by the score")
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value
        return name

    def _needs_score(self, value: Value) -> bool:
        operands = value.operation.inputs.values() if value.operation else ()
        return value is self.score or any(map(self._needs_score, operands))


def _attention(op: str, tensors: dict[str, Value], scale: float, score: Any, mask: Any) -> Value:
    """`score` and `mask` are each a function and what it has captured."""
    q, k = tensors["q"], tensors["k"]
    pair = _Pair((*q.shape[:3], k.shape[2]))
    expressions = {
        "score": pair.expression(score[0], pair.score, *pair.indices, *score[1]),
        "visible": pair.expression(mask[0], *pair.indices, *mask[1]),
    }
    shape = (*q.shape[:3], tensors["v"].shape[3]) if op == "attention" else q.shape
    return values.operation(op, tensors | pair.inputs, q.dtype, shape, scale=scale, **expressions)


@translates("flex_attention")
def _flex_attention(out: Example, q: Value, k: Value, v: Value, *rest: Any) -> tuple[Value, Value]:
    """As in eager mode, only the block mask's function counts, and not its lists of blocks."""
    score, block_mask, scale, options, score_captures, mask_captures = rest
    if options.get("OUTPUT_MAX"):
        raise UnsupportedError("it returns the largest scores")
    k, v = (values.broadcast(x, (q.shape[0], *x.shape[1:])) for x in (k, v))
    tensors = {"q": q, "k": k, "v": v}
    y = _attention("attention", tensors, scale, (score, score_captures), (block_mask[-1], mask_captures))
    return y, elementwise("x * c", "float32", x=y.other_result("lse", "float32", q.shape[:3]), c=_LOG2_E)


@translates("flex_attention_backward")
def _flex_attention_backward(out: Example, q: Value, k: Value, v: Value, *rest: Any) -> tuple[Value, ...]:
    y, lse, dy, dlse, score, _, block_mask, scale, _, score_captures, mask_captures = rest
    if dlse is not None and not _is_zero(dlse):
        raise UnsupportedError("its log-sum-exp has a gradient")
    if not is_same(k.shape[0], q.shape[0]):
        raise UnsupportedError("its batches share their keys")
    lse = elementwise("x / c", "float32", x=lse, c=_LOG2_E)
    tensors = {"q": q, "k": k, "v": v, "y": y, "lse": lse, "dy": dy}
    dq = _attention(
        "attention_grad", tensors, scale, (score, score_captures), (block_mask[-1], mask_captures)
    )
    return dq, dq.other_result("dk", q.dtype, k.shape), dq.other_result("dv", q.dtype, v.shape)


def _is_zero(value: Value) -> bool:
    name = name_of(value.node)
    return name in ("zeros", "zeros_like", "new_zeros") or (
        name in ("full", "full_like") and value.node.args[1] == 0
    )
