"""Whole models with random weights, so that nothing is downloaded. Dropout is off, to compare results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, bfloat16, float16, nn
from torch.nn import functional

from .case import Case

LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}


def without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


def vision(
    name: str,
    batch: int,
    size: int = 224,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format = torch.channels_last,
    trains: bool = False,
    autocast: torch.dtype | None = None,
    **options: Any,
) -> Case:
    import torchvision

    model = without_dropout(torchvision.models.get_model(name, **options)).train(trains)
    if hasattr(model, "heads"):  # ViT's starts as zeros, which any kernel would match.
        nn.init.normal_(model.heads.head.weight, std=0.02)
    images = torch.randn(batch, 3, size, size).to(dtype=dtype, memory_format=layout)
    return Case(model.to(dtype=dtype, memory_format=layout), (images,), trains=trains, autocast=autocast)


def transformer(kind: str, batch: int, length: int, **sizes: Any) -> tuple[nn.Module, Tensor]:
    import transformers

    make = getattr(transformers, kind)
    config = make.config_class(**sizes)
    return without_dropout(make(config)), torch.randint(1, config.vocab_size, (batch, length))


def bert(batch: int, length: int) -> Case:
    model, ids = transformer("BertModel", batch, length)
    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))).long()
    return Case(
        model.eval().half(),
        (ids, mask),
        lambda model, ids, mask: model(input_ids=ids, attention_mask=mask).last_hidden_state,
    )


def prefill(length: int) -> Case:
    model, ids = transformer("LlamaForCausalLM", 1, length, num_hidden_layers=8, **LLAMA)
    return Case(
        model.eval().bfloat16(),
        (ids,),
        lambda model, ids: model(ids, use_cache=False, logits_to_keep=1).logits,
    )


def training(kind: str, batch: int, length: int, **sizes: Any) -> Case:
    model, ids = transformer(kind, batch, length, **sizes)
    return Case(
        model.train(),
        (ids,),
        lambda model, ids: model(ids, labels=ids, use_cache=False).loss,
        trains=True,
        autocast=bfloat16,
    )


class DecoderLayer(nn.Module):
    """In Llama's style, for one token, with a cache of keys and values that it updates in place."""

    WIDTH, HIDDEN, HEAD_SIZE, HEADS = 2048, 8192, 64, (32, 8, 8)

    def __init__(self, length: int) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.first_norm, self.second_norm = (nn.RMSNorm(self.WIDTH, 1e-5) for _ in range(2))
        self.qkv = linear(self.WIDTH, sum(self.HEADS) * self.HEAD_SIZE)
        self.out = linear(self.WIDTH, self.WIDTH)
        self.up, self.down = linear(self.WIDTH, 2 * self.HIDDEN), linear(self.HIDDEN, self.WIDTH)
        self.keys, self.values = (
            nn.Buffer(torch.randn(1, self.HEADS[1], length, self.HEAD_SIZE)) for _ in range(2)
        )

    def forward(self, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor, seen: Tensor) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        heads = self.qkv(self.first_norm(x)).unflatten(-1, (-1, self.HEAD_SIZE)).transpose(1, 2)
        q, k, v = heads.split(self.HEADS, 1)
        self.keys[:, :, position], self.values[:, :, position] = rotated(k), v
        mixed = functional.scaled_dot_product_attention(
            rotated(q), self.keys, self.values, seen, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Decoder(nn.Module):
    VOCABULARY = 32000

    def __init__(self, layers: int, length: int) -> None:
        super().__init__()
        width, size = DecoderLayer.WIDTH, DecoderLayer.HEAD_SIZE
        self.embedding = nn.Embedding(self.VOCABULARY, width)
        self.layers = nn.ModuleList(DecoderLayer(length) for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(width, 1e-5), nn.Linear(width, self.VOCABULARY, bias=False)
        angles = torch.arange(length)[:, None] * 1e4 ** (-torch.arange(0, size, 2) / size)
        self.rotations = nn.Buffer(torch.stack([angles.cos(), angles.sin()]))

    def forward(self, ids: Tensor, position: Tensor) -> Tensor:
        x, (cos, sin) = self.embedding(ids), self.rotations[:, position]
        seen = (torch.arange(self.rotations.shape[1], device=ids.device) <= position).view(1, 1, 1, -1)
        for layer in self.layers:
            x = layer(x, position, cos, sin, seen)
        return self.head(self.norm(x))


def decode(layers: int, length: int) -> Case:
    inputs = torch.randint(1, Decoder.VOCABULARY, (1, 1)), torch.tensor([length * 3 // 4])
    return Case(Decoder(layers, length).eval().bfloat16(), inputs)


CHANNELS_FIRST = torch.contiguous_format

GROUPS: dict[str, dict[str, Callable[[], Case]]] = {
    "inference": {
        "ResNet-50, float16, batch 16": partial(vision, "resnet50", 16, dtype=float16),
        "ResNet-50, float32, batch 1": partial(vision, "resnet50", 1, layout=CHANNELS_FIRST),
        "ViT-B, batch 32": partial(vision, "vit_b_16", 32, dtype=bfloat16),
        "BERT, 8 x 256 tokens": partial(bert, 8, 256),
        "Llama prefill, 1,024 tokens": partial(prefill, 1024),
        "Llama decode": partial(decode, 8, 1024),
    },
    "training": {
        "Inception v3, batch 10": partial(
            vision,
            "inception_v3",
            10,
            299,
            layout=CHANNELS_FIRST,
            trains=True,
            aux_logits=False,
            init_weights=False,
        ),
        "ResNet-50 under autocast, batch 32": partial(vision, "resnet50", 32, trains=True, autocast=bfloat16),
        "GPT-2, 8 x 512 tokens": partial(training, "GPT2LMHeadModel", 8, 512, n_layer=6, attn_pdrop=0.0),
        "Llama, 2 x 1,024 tokens": partial(
            training, "LlamaForCausalLM", 2, 1024, num_hidden_layers=4, **LLAMA
        ),
    },
}
