#!/usr/bin/env python3
"""Prints the table of operators in docs/performance.md: a manifest against PyTorch, on one CUDA device.

Both sides are timed in turns, as the median replay of a CUDA graph on the same random tensors. A speed is
PyTorch's time over ours.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytorch_peer
import torch
from fresh_daemon import fresh_daemon
from pytorch_peer import Tensors, Workload

import kernmill


class Row(NamedTuple):
    peer_us: float
    wait_s: float
    first: float
    tuned: float


def replay_us(call: Callable[[], object], repeats: int = 1) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    times = []
    graph.replay()  # Keeps the device busy while the host enqueues the timed ones.
    for _ in range(11):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        times.append((start, end))
    torch.cuda.synchronize()
    return statistics.median(1000 * start.elapsed_time(end) / repeats for start, end in times)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def expect_right(
    workload: Workload, tensors: Tensors, results: torch.Tensor | tuple[torch.Tensor, ...]
) -> None:
    allow_tf32(False)
    expected = pytorch_peer.eager(workload)({name: tensor.float() for name, tensor in tensors.items()})
    for result, exact in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        # cuDNN's own float32 convolutions are off by up to 1e-4.
        tolerance = 4e-3 if "math" in workload else max(2e-4, torch.finfo(result.dtype).eps)
        torch.testing.assert_close(result.float(), exact, rtol=tolerance, atol=tolerance * exact.std().item())
    allow_tf32("math" in workload)


def race(client: kernmill.Client, workload: Workload, budget_s: float) -> Row:
    torch.cuda.empty_cache()
    start = time.perf_counter()
    first = client.compile(workload, device="cuda", tune="off")
    wait_s = time.perf_counter() - start
    tensors = {
        buffer["name"]: torch.randn(buffer["shape"], dtype=getattr(torch, buffer["dtype"]), device="cuda")
        for buffer in first.plan["buffers"]
        if buffer["role"] == "input"
    }
    allow_tf32("math" in workload)
    peers = [partial(peer, tensors) for peer in pytorch_peer.peers(workload)]
    repeats = max(1, min(50, int(1000 / replay_us(peers[0]))))
    peer = min(peers, key=partial(replay_us, repeats=repeats))

    def speed(kernel: kernmill.Kernel) -> float:
        ours = partial(kernel, **tensors)
        expect_right(workload, tensors, ours())
        return statistics.median(replay_us(peer, repeats) / replay_us(ours, repeats) for _ in range(3))

    peer_us, first_speed = replay_us(peer, repeats), speed(first)
    torch.cuda.empty_cache()
    tuned = client.compile(workload, device="cuda", tune="wait", budget_s=budget_s)
    return Row(peer_us, wait_s, first_speed, speed(tuned))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", nargs="?", type=Path, default=Path(__file__).with_name("workloads.json"))
    parser.add_argument("--budget", type=float, default=5, help="seconds for each tune")
    parser.add_argument("--only", default="", help="a part of the names or groups to run")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    entries = json.loads(args.manifest.read_text())["workloads"]
    chosen = [entry for entry in entries if args.only in f"{entry['group']} {entry['name']}"]

    print("| workload | PyTorch, µs | first answer | tuned |\n| --- | --: | --: | --: |")
    waits = []
    with fresh_daemon() as daemon:
        client = kernmill.Client(daemon.url)
        for group, members in groupby(chosen, key=lambda entry: entry["group"]):
            rows = {entry["name"]: race(client, entry["workload"], args.budget) for entry in members}
            _, group_waits, first, tuned = zip(*rows.values(), strict=True)
            waits += group_waits
            means = " | ".join(f"**{statistics.geometric_mean(column):.2f}**" for column in (first, tuned))
            print(f"| **{group}** | | {means} |")
            for name, row in rows.items():
                print(f"| {name} | {row.peer_us:.1f} | {row.first:.2f} | {row.tuned:.2f} |", flush=True)
    device, median = torch.cuda.get_device_name(), statistics.median(waits)
    print(f"\n{device}: a first answer took a median of {median:.2f} s, and at most {max(waits):.2f} s.")


if __name__ == "__main__":
    main()
