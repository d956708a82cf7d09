#!/usr/bin/env python3
"""How fast decoding reads a paged cache, beside a plain copy, on one CUDA device.

32 sequences of 2,048 keys lie in shuffled pages, with 32 heads of 128 that share 8. A copy's rate counts
what it reads and what it writes. Both are timed as replays of a CUDA graph, and no plan is tuned.
"""

import argparse
import statistics
from functools import partial

import torch
from fresh_daemon import fresh_daemon
from versus_pytorch import replay_us

import kernmill

SEQUENCES, KEYS, HEADS, KV_HEADS, SIZE = 32, 2048, 32, 8, 128
REPEATS = 10


def random_tensor(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def expected(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, pages: torch.Tensor) -> torch.Tensor:
    """Of one sequence."""
    k, v = (
        x[pages].transpose(0, 1).flatten(1, 2).repeat_interleave(HEADS // KV_HEADS, 0).float() for x in (k, v)
    )
    seen = torch.ones(q.shape[1], KEYS, dtype=torch.bool, device="cuda").tril(KEYS - q.shape[1])
    return (q.float() @ k.mT / SIZE**0.5).masked_fill(~seen, -torch.inf).softmax(-1) @ v


def prepare(client: kernmill.Client, tokens: int, page_size: int) -> tuple[partial[torch.Tensor], int]:
    """A call whose result has been checked, and the bytes of its cache."""
    pages = SEQUENCES * KEYS // page_size
    k, v = (random_tensor(pages, page_size, KV_HEADS, SIZE).transpose(1, 2) for _ in range(2))
    q = random_tensor(SEQUENCES, tokens, HEADS, SIZE).transpose(1, 2)
    table = torch.randperm(pages, dtype=torch.int32, device="cuda").reshape(SEQUENCES, -1)
    lengths = torch.full([SEQUENCES], KEYS, dtype=torch.int32, device="cuda")
    tensors = {"q": q, "k": k, "v": v, "page_table": table, "key_lengths": lengths}
    inputs = {name: {"shape": x.shape, "strides": x.stride()} for name, x in tensors.items()}
    workload = {"op": "attention", "dtype": "bfloat16", "causal": "bottom_right", "inputs": inputs}
    call = partial(client.compile(workload, device="cuda", tune="off"), **tensors)
    torch.testing.assert_close(call()[-1].float(), expected(q[-1], k, v, table[-1]), rtol=0.01, atol=0.002)
    return call, k.nbytes + v.nbytes


def report(tokens: int, call: partial[torch.Tensor], size: int) -> None:
    source = random_tensor(size // 2)
    copy = partial(torch.empty_like(source).copy_, source)
    turns = [(replay_us(call, REPEATS), replay_us(copy, REPEATS)) for _ in range(3)]
    ours_us, copy_us = map(statistics.median, zip(*turns, strict=True))
    rate, copy_rate = size / ours_us / 1e6, 2 * size / copy_us / 1e6
    print(f"| {tokens} | {ours_us:.1f} | {rate:.2f} | {copy_rate:.2f} | {rate / copy_rate:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page-size", type=int, default=16, choices=[2**n for n in range(12)])
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}\n")
    print("| query tokens | µs | TB/s | a copy's TB/s | share |\n| --- | --: | --: | --: | --: |")
    with fresh_daemon() as daemon:
        for tokens in 1, 4, 8:
            report(tokens, *prepare(kernmill.Client(daemon.url), tokens, args.page_size))


if __name__ == "__main__":
    main()
