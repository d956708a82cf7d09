"""The parts of today's models, spelled as PyTorch's users spell them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, bfloat16, float16, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .case import Call, Case


def normal(*shape: int, dtype: torch.dtype = bfloat16, trains: bool = False) -> Tensor:
    return torch.randn(shape, dtype=dtype, requires_grad=trains)


def channels_last(*shape: int) -> Tensor:
    return normal(*shape, dtype=float16).contiguous(memory_format=torch.channels_last)


def block(function: Call, *inputs: Tensor, exact: Call | None = None, **rivals: Call) -> Case:
    def as_call(of_inputs: Call) -> Call:
        return lambda _model, *inputs: of_inputs(*inputs)

    return Case(
        nn.Identity(),
        inputs,
        as_call(function),
        trains=any(x.requires_grad for x in inputs),
        exact=exact and as_call(exact),
        rivals={name: as_call(rival) for name, rival in rivals.items()},
    )


def add_and_norm(x: Tensor, skip: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    total = x + skip
    return total, functional.rms_norm(total, scale.shape, scale, 1e-5)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def attention(
    batch: int,
    heads: tuple[int, int],
    queries: int,
    keys: int,
    size: int,
    *,
    causal: bool = False,
    padded: bool = False,
    dtype: torch.dtype = bfloat16,
    trains: bool = False,
) -> Case:
    """`heads` are those of the queries and of the keys. Tensors lie as a projection leaves them."""
    mask = torch.arange(keys) < torch.randint(keys // 2, keys + 1, (batch, 1, 1, 1)) if padded else None

    def run(*tensors: Tensor) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in tensors)
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=heads[0] != heads[1]
        ).transpose(1, 2)

    def run_by(backend: SDPBackend, *tensors: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return run(*tensors)

    rivals = {"cuDNN": partial(run_by, SDPBackend.CUDNN_ATTENTION)}
    if not padded:
        rivals["FlashAttention"] = partial(run_by, SDPBackend.FLASH_ATTENTION)
    sides = (queries, heads[0]), (keys, heads[1]), (keys, heads[1])
    return block(run, *(normal(batch, *side, size, dtype=dtype, trains=trains) for side in sides), **rivals)


def capped_window(heads: int, length: int, size: int, window: int) -> Case:
    mask = create_block_mask(lambda _b, _h, i, j: (j <= i) & (i - j < window), None, None, length, length)
    return block(
        lambda q, k, v: flex_attention(
            q, k, v, lambda score, _b, _h, _i, _j: 30 * torch.tanh(score / 30), mask
        ),
        *(normal(1, heads, length, size) for _ in range(3)),
    )


def fp8(m: int, n: int, k: int) -> Case:
    return block(
        lambda x, w, x_scale, w_scale: torch._scaled_mm(x, w.t(), x_scale, w_scale, out_dtype=bfloat16),
        *(normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n)),
        torch.rand(m, 1) + 0.5,
        torch.rand(1, n) + 0.5,
        exact=lambda x, w, x_scale, w_scale: x.float() @ w.float().t() * x_scale * w_scale,
    )


def int8_weights(m: int, n: int, k: int) -> Case:
    return block(
        lambda x, w, scales: functional.linear(x, w.to(x.dtype)) * scales,
        normal(m, k),
        torch.randint(-127, 128, (n, k), dtype=torch.int8),
        normal(n).abs() / 100,
    )


def int4_weights(m: int, n: int, k: int, group: int = 128) -> Case:
    """Two weights a byte, the first in the high half. The rival is PyTorch's own kernel for them."""
    packed = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8)
    scales = normal(n, k // group, 1).abs() / 10
    tiled = torch._convert_weight_to_int4pack(packed, 8)
    scales_and_zeros = torch.cat([scales, torch.zeros_like(scales)], -1).transpose(0, 1).contiguous()

    def run(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
        w = torch.stack([packed >> 4, packed & 15], -1).view(n, -1, group).to(x.dtype) - 8
        return functional.linear(x, (w * scales).view(n, k))

    def tinygemm(x: Tensor, *_: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, tiled, group, scales_and_zeros)

    return block(run, normal(m, k), packed, scales, tinygemm=tinygemm)


def experts(count: int, tokens: int, n: int, k: int) -> Case:
    """Only the device knows how many tokens each expert has."""

    def exact(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
        parts = x.float().tensor_split(ends[:-1].tolist())
        return torch.cat([part @ weights.float().t() for part, weights in zip(parts, w, strict=True)])

    ends = torch.cat([torch.randint(0, tokens, (count - 1,)).sort().values, torch.tensor([tokens])]).int()
    return block(
        lambda x, w, ends: torch._grouped_mm(x, w.transpose(1, 2), ends),
        normal(tokens, k),
        normal(count, n, k),
        ends,
        exact=exact,
    )


GROUPS: dict[str, dict[str, Callable[[], Case]]] = {
    "fusion": {
        "residual and RMS norm": lambda: block(
            add_and_norm, normal(8192, 4096), normal(8192, 4096), normal(4096)
        ),
        "rotary embedding": lambda: block(
            rotary, normal(4, 2048, 32, 128), normal(2048, 1, 128), normal(2048, 1, 128)
        ),
        "SwiGLU and its gradient": lambda: block(swiglu, normal(4096, 16384, trains=True)),
        "layer norm and its gradients": lambda: block(
            lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
            *(normal(*shape, trains=True) for shape in ((32768, 1024), (1024,), (1024,))),
        ),
        "cross-entropy and its gradient": lambda: block(
            lambda x, labels: functional.cross_entropy(x.float(), labels),
            normal(4096, 50257, trains=True),
            torch.randint(0, 50257, (4096,)),
        ),
        "group norm and SiLU": lambda: block(
            lambda x, scale, bias: functional.silu(functional.group_norm(x, 32, scale, bias)),
            channels_last(8, 320, 64, 64),
            *(normal(320, dtype=float16) for _ in range(2)),
        ),
        "bilinear upsampling and concatenation": lambda: block(
            lambda x, skip: torch.cat([functional.interpolate(x, scale_factor=2, mode="bilinear"), skip], 1),
            channels_last(8, 256, 48, 48),
            channels_last(8, 128, 96, 96),
        ),
        "conv3d and ReLU": lambda: block(
            lambda x, w: functional.relu(functional.conv3d(x, w, padding=1)),
            normal(2, 64, 32, 32, 32, dtype=float16),
            normal(64, 64, 3, 3, 3, dtype=float16) / 30,
        ),
    },
    "attention": {
        "causal, 4,096 keys": partial(attention, 2, (16, 4), 4096, 4096, 128, causal=True),
        "no mask, 1,024 keys": partial(attention, 16, (12, 12), 1024, 1024, 64, dtype=float16),
        "padding mask, 384 keys": partial(attention, 16, (12, 12), 384, 384, 64, padded=True, dtype=float16),
        "with gradients, 2,048 keys": partial(
            attention, 4, (16, 16), 2048, 2048, 128, causal=True, trains=True
        ),
        "with gradients, 1,024 keys": partial(
            attention, 8, (12, 12), 1024, 1024, 64, causal=True, trains=True
        ),
        "decode, 1 x 8,192 keys": partial(attention, 1, (32, 8), 1, 8192, 128),
        "decode, 32 x 2,048 keys": partial(attention, 32, (32, 8), 1, 2048, 128),
        "window and soft cap": partial(capped_window, 16, 4096, 128, 1024),
    },
    "fp8 and experts": {
        "fp8, 4,096 rows": partial(fp8, 4096, 4096, 4096),
        "fp8, 64 rows": partial(fp8, 64, 14336, 4096),
        "32 experts": partial(experts, 32, 4096, 1536, 2048),
    },
    "quantised weights": {
        "int8, 8 rows": partial(int8_weights, 8, 14336, 4096),
        "int4, 1 row": partial(int4_weights, 1, 14336, 4096),
        "int4, 32 rows": partial(int4_weights, 32, 14336, 4096),
    },
}
