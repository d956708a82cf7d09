"""The operators for attention, spelt out. The daemon finds attention in them where that is faster."""

import math
from collections.abc import Sequence

from kernmill._readers import ops
from kernmill._readers.errors import NodeError
from kernmill._readers.graph import Tensor
from kernmill._readers.onnx.operators.indexing import written_at
from kernmill._readers.onnx.registry import MICROSOFT, Call, along, choice, operator
from kernmill._readers.ops import elementwise
from kernmill._readers.sizes import is_same, larger, product


def _heads(x: Tensor, count: int) -> Tensor:
    """From [batch, tokens, hidden] to [batch, heads, tokens, size]."""
    return ops.transpose(ops.reshape(x, [*x.shape[:2], count, x.shape[2] // count]), [0, 2, 1, 3])


def _merged(x: Tensor) -> Tensor:
    return ops.reshape(ops.transpose(x, [0, 2, 1, 3]), [x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    products = ops.matmul(q, k, transpose_b=True, dtype="float32")
    return elementwise("x * scale", x=products, scale=scale or 1 / math.sqrt(int(q.shape[-1])))


def _mixed(scores: Tensor, v: Tensor) -> Tensor:
    return _merged(ops.matmul(ops.cast(ops.softmax(scores, -1), v.dtype), v))


def _kept_keys(mask: Tensor, scores: Tensor) -> Tensor:
    """A mask has each sample's length, or a flag for each key, or one for each query and key."""
    if mask.rank == 1:
        ops.require_shape(mask, scores.shape[:1], "its mask of lengths")
        return elementwise(
            "key < n", "bool", key=ops.arange(mask.graph, scores.shape[-1]), n=along(mask, 0, 4)
        )
    return elementwise(
        "x > 0", "bool", x=ops.unsqueeze(mask, *choice("mask's rank", mask.rank, {2: (1, 2), 3: (1,)}))
    )


def _attended(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    filler: float,
    causal: int,
) -> Tensor:
    scores = _scores(q, k, scale)
    if bias:
        scores = elementwise("x + bias", x=scores, bias=bias)
    if mask:
        scores = elementwise(
            "x + where(kept, 0, filler)", x=scores, kept=_kept_keys(mask, scores), filler=filler
        )
    if causal:
        past = k.shape[2] - q.shape[2]
        scores = elementwise("where(index(-1) <= index(-2) + past, x, -inf)", x=scores, past=past)
    return _mixed(scores, v)


@operator("Attention", domain=MICROSOFT)
def self_attention(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Tensor, ...]:
    choice("do_rotary", do_rotary, (0,))
    choice("past_present_share_buffer", past_present_share_buffer, (0,))
    projected = elementwise("x + bias", x=ops.matmul(x, weights), bias=bias or 0)
    q, k, v = (
        _heads(each, num_heads)
        for each in ops.split(projected, 2, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    )
    if past:
        k, v = (
            ops.concatenate([ops.take(past, call.graph.from_sizes(i), 0), new], 2)
            for i, new in enumerate((k, v))
        )
    result = _attended(q, k, v, mask, score_bias, scale, mask_filter_value, unidirectional)
    return (result, ops.stack([k, v], 0)) if call.wants(1) else (result,)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    call: Call,
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor, Tensor]:
    if not k or not v:
        raise NodeError("its queries, keys and values are packed into one input")
    if bias:  # Keys and values that are already split into heads have had theirs.
        biases = ops.split(bias, 0, [q.shape[2], q.shape[2], bias.shape[0] - 2 * q.shape[2]])
        q, k, v = (
            elementwise("x + b", x=x, b=b) if x.rank == 3 else x
            for x, b in zip((q, k, v), biases, strict=True)
        )
    q, k, v = (_heads(x, num_heads) if x.rank == 3 else x for x in (q, k, v))
    if unidirectional and k.shape[2] != q.shape[2]:
        raise NodeError("it is causal, and has different numbers of new keys and queries")
    if past_k and past_v:
        k, v = ops.concatenate([past_k, k], 2), ops.concatenate([past_v, v], 2)
    return _attended(q, k, v, mask, score_bias, scale, mask_filter_value, unidirectional), k, v


def _rotated(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """x is split into heads, and `positions` is [batch, tokens]."""
    half = cosines.shape[-1]
    cos, sin = (ops.unsqueeze(ops.take(table, positions, 0), 1) for table in (cosines, sines))
    turned, rest = ops.split(x, 3, [2 * half, x.shape[3] - 2 * half])
    a, b = (
        (ops.sliced(turned, 3, i, None, 2) for i in (0, 1))
        if interleaved
        else ops.split(turned, 3, [half] * 2)
    )
    halves = [elementwise(formula, a=a, b=b, c=cos, s=sin) for formula in ("a * c - b * s", "b * c + a * s")]
    turned = ops.reshape(ops.stack(halves, 4), turned.shape) if interleaved else ops.concatenate(halves, 3)
    return ops.concatenate([turned, rest], 3)


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    call: Call,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    choice("is_packed_batching", is_packed_batching, (0,))
    heads = x if x.rank == 4 else _heads(x, num_heads or int(x.shape[2] // (2 * cosines.shape[-1])))
    if positions.rank < 2:  # It is the first token's position.
        positions = elementwise(
            "first + i", first=ops.reshape(positions, []), i=ops.arange(call.graph, heads.shape[2], 1, 2)
        )
    if rotary_embedding_dim:
        cosines, sines = (ops.sliced(table, 1, 0, rotary_embedding_dim // 2) for table in (cosines, sines))
    result = _rotated(heads, positions, cosines, sines, interleaved)
    return result if x.rank == 4 else _merged(result)


def _shared_among(x: Tensor, heads: int) -> Tensor:
    """Repeats each head of keys or values for the heads of queries in its group."""
    batch, groups, *rest = x.shape
    return ops.reshape(ops.broadcast(ops.unsqueeze(x, 2), [heads // groups, *rest]), [batch, heads, *rest])


@operator("GroupQueryAttention", domain=MICROSOFT, constants=["total"])
def group_query_attention(
    call: Call,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last_keys: Tensor,
    total: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    choice("smooth_softmax", smooth_softmax, (0, -1))
    if k and v and not is_same(product(k.shape), 0):
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    else:
        q, k, v = ops.split(
            _heads(q, num_heads + 2 * kv_num_heads), 1, [num_heads, kv_num_heads, kv_num_heads]
        )
    tokens, length = q.shape[2], total.sizes()[0]
    # How many keys each sample has already. A first prompt has none, however its samples are padded.
    earlier = elementwise(
        "max(last + 1 - tokens, 0)", "int64", last=ops.reshape(last_keys, [-1, 1]), tokens=tokens
    )
    places = elementwise("earlier + i", earlier=earlier, i=ops.arange(call.graph, tokens))
    if do_rotary and cosines and sines:
        q, k = (_rotated(x, positions or places, cosines, sines, rotary_interleaved) for x in (q, k))

    def present(past: Tensor | None, new: Tensor) -> Tensor:
        past = past or ops.sliced(new, 2, 0, 0)
        room = ops.pad(past, [(0, 0), (0, 0), (0, larger(length - past.shape[2], 0)), (0, 0)])
        return written_at(room, new, earlier, 2)

    k, v = present(past_k, k), present(past_v, v)
    scores = _scores(q, _shared_among(k, num_heads), scale)
    if softcap:
        scores = elementwise("cap * tanh(x / cap)", x=scores, cap=softcap)
    if score_bias:
        scores = elementwise("x + bias", x=scores, bias=score_bias)
    is_seen = "index(-1) <= at" + (
        f" && index(-1) > at - {local_window_size}" if local_window_size > 0 else ""
    )
    scores = elementwise(f"where({is_seen}, x, -inf)", x=scores, at=ops.unsqueeze(places, 1, 3))
    return _mixed(scores, _shared_among(v, num_heads)), k, v


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """A mask that is too short hides the keys after it."""
    is_flags = mask.dtype == "bool"
    missing = [(0, 0)] * (mask.rank - 1) + [(0, scores.shape[-1] - mask.shape[-1])]
    mask = ops.pad(mask, missing, value=0 if is_flags else -math.inf)
    return elementwise("where(mask, x, -inf)" if is_flags else "x + mask", x=scores, mask=mask)


def _within(scores: Tensor, earlier: ops.Operand, behind: int, ahead: int) -> Tensor:
    """Hides the keys that are further from a query than so many. A negative reach has no end."""
    for reach, distance in ((behind, "index(2) + n - index(3)"), (ahead, "index(3) - index(2) - n")):
        if reach >= 0:
            scores = elementwise(f"where({distance} <= {reach}, x, -inf)", x=scores, n=earlier)
    return scores


@operator("Attention")
def attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,  # It is always float32.
) -> tuple[Tensor, ...]:
    """ONNX's function body stores the masks of positions, so that no kernel could skip their tiles."""
    is_merged = q.rank == 3
    if is_merged and min(q_num_heads, kv_num_heads) < 1:
        raise NodeError("its inputs have three axes, so it needs q_num_heads and kv_num_heads")
    if is_merged:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    if bool(past_k) != bool(past_v):
        raise NodeError("it has only one of past_key and past_value")
    earlier: ops.Operand = 0  # The keys before the first query's own.
    if past_k and past_v:
        earlier, k, v = past_k.shape[2], ops.concatenate([past_k, k], 2), ops.concatenate([past_v, v], 2)
    elif lengths:
        earlier = elementwise("n - tokens", n=along(lengths, 0, 4), tokens=q.shape[2])

    heads = int(q.shape[1])
    products = ops.matmul(q, _shared_among(k, heads), transpose_b=True, dtype="float32")
    factor = 1 / math.sqrt(int(q.shape[3])) if scale is None else scale
    scaled = elementwise("x * scale", x=products, scale=factor)
    scores = capped = elementwise("cap * tanh(x / cap)", x=scaled, cap=softcap) if softcap > 0 else scaled
    if mask:
        scores = _masked(scores, mask)
    scores = _within(scores, earlier, left_window_size, 0 if is_causal else right_window_size)
    if lengths:
        scores = elementwise("where(index(3) < n, x, -inf)", x=scores, n=along(lengths, 0, 4))
    weights = ops.softmax(scores, -1)
    if scores is not capped:
        maximum = ops.reduce(scores, "max", [-1], keepdims=True)
        weights = elementwise("where(maximum == -inf, 0, x)", x=weights, maximum=maximum)

    y = ops.matmul(ops.cast(weights, v.dtype), _shared_among(v, heads), dtype=q.dtype)
    stages = dict(enumerate((scaled, capped, scores, weights)))
    stage = choice("qk_matmul_output_mode", qk_matmul_output_mode, stages)
    return _merged(y) if is_merged else y, k, v, ops.cast(stage, q.dtype)
