"""Attention as two operators of our own, which take masks as they are. PyTorch can run them too."""

import math
from typing import Any

import torch

_ARGUMENTS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? bias, str? causal, float? scale"
_SCORES_AT_ONCE = 1 << 26

_library = torch.library.Library("kernmill", "FRAGMENT")
_library.define(f"attention({_ARGUMENTS}, bool with_lse) -> (Tensor, Tensor?)")
_library.define(
    f"attention_backward(Tensor dy, Tensor y, Tensor lse, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
)


def causal_mask(queries: int, keys: int, alignment: str, device: Any) -> Any:
    diagonal = keys - queries if alignment == "bottom_right" else 0
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(diagonal)


def _addend(q: Any, k: Any, mask: Any, bias: Any, causal: str | None) -> Any:
    """All that changes the scores, as one tensor."""
    addend = q.new_zeros(1, 1) if bias is None else bias.to(q.dtype)
    for seen in (mask, causal and causal_mask(q.shape[2], k.shape[2], causal, q.device)):
        if seen is not None:
            addend = torch.where(seen, addend, -math.inf)
    return addend.expand(*addend.shape[:-2], q.shape[2], k.shape[2])


def _attend(q: Any, k: Any, v: Any, mask: Any, bias: Any, causal: str | None, scale: float | None) -> Any:
    is_plain = mask is None and bias is None and causal != "bottom_right"
    masking = {"is_causal": bool(causal)} if is_plain else {"attn_mask": _addend(q, k, mask, bias, causal)}
    k, v = (_for_each_head(x, q) for x in (k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale, **masking)


def _for_each_head(x: Any, q: Any) -> Any:
    return x if x.shape[1] == q.shape[1] else x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def _log_sum_exp(q: Any, k: Any, mask: Any, bias: Any, causal: str | None, scale: float | None) -> Any:
    """A plan may run the backward pass, and needs it. PyTorch's public operator does not give it."""
    keys = _for_each_head(k, q).float().mT * (q.shape[3] ** -0.5 if scale is None else scale)
    rows = max(1, _SCORES_AT_ONCE // (q.shape[0] * q.shape[1] * k.shape[2]))
    parts = zip(q.split(rows, 2), _addend(q, k, mask, bias, causal).split(rows, -2), strict=True)
    return torch.cat([(part.float() @ keys + addend).logsumexp(-1) for part, addend in parts], 2)


def _attention(q: Any, k: Any, v: Any, *rest: Any) -> tuple[Any, Any]:
    *settings, with_lse = rest
    with torch.autocast(q.device.type, enabled=False):
        y = _attend(q, k, v, *settings)
        return y, _log_sum_exp(q, k, *settings) if with_lse else None


def _attention_backward(dy: Any, y: Any, lse: Any, q: Any, k: Any, v: Any, *settings: Any) -> Any:
    with torch.enable_grad(), torch.autocast(q.device.type, enabled=False):
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(_attend(*leaves, *settings), leaves, dy)


# They enter a graph after it has been traced, so they need no fake kernels and no derivative.
_library.impl("attention", _attention, "CompositeImplicitAutograd")
_library.impl("attention_backward", _attention_backward, "CompositeImplicitAutograd")
