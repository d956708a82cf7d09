#!/usr/bin/env python3
"""Races models and their blocks under torch.compile(backend="kernmill") against eager mode and Inductor.

    python tests/bench/versus_inductor.py --only '^(inference|training)'
    python tests/bench/versus_inductor.py --only ^attention --budget 5

Each case has a process. They make their first calls side by side with empty caches, and are then timed one
at a time: by the wall clock as a user calls them, and in a CUDA graph. A speed is the best peer's time over
ours. The peers are eager mode, Inductor and a case's own rivals; Inductor with mode="reduce-overhead" has a
column to itself. It needs torchvision and transformers.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from typing import Any

import torch
from fresh_daemon import fresh_daemon

# isort: split
from inductor import blocks, models
from inductor.race import INDUCTOR, OURS, REDUCE_OVERHEAD, Race, Row

GROUPS = models.GROUPS | blocks.GROUPS
SPEEDS = ["speed in a graph", "as users call it", f"against {REDUCE_OVERHEAD}"]
COLUMNS = ["in a graph, ms", "Inductor's, ms", *SPEEDS, "first call, s", "Inductor's, s"]


def run_case(group: str, name: str, args: argparse.Namespace, all_ready: Any, turn: Any) -> Row:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    options = {"tune": "wait", "budget_s": args.budget} if args.budget else {"tune": "off"}
    try:
        if args.device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        with torch.device(args.device):
            case = GROUPS[group][name]()
        race = Race(case, options, with_inductor=not args.quick)
        torch.cuda.empty_cache()
    finally:
        all_ready.wait()
    with turn:
        return race.time()


def run_side_by_side(cases: list[tuple[str, str]], args: argparse.Namespace) -> list[Row]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        all_ready, turn = manager.Barrier(len(cases)), manager.Lock()
        futures = [pool.submit(run_case, *case, args, all_ready, turn) for case in cases]
        return [Row(notes=[repr(f.exception())]) if f.exception() else f.result() for f in futures]


def speed(times: dict[str, float], peers: set[str]) -> float | None:
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times[OURS] if theirs and OURS in times else None


def speeds(row: Row) -> list[float | None]:
    peers = set(row.plain_ms) - {OURS, REDUCE_OVERHEAD}
    return [speed(row.graph_ms, peers), speed(row.plain_ms, peers), speed(row.plain_ms, {REDUCE_OVERHEAD})]


def cells(values: list[float | None], form: str) -> list[str]:
    return ["" if value is None else form.format(value) for value in values]


def print_line(*texts: str) -> None:
    print(f"| {' | '.join(texts)} |")


def print_group(group: str, rows: dict[str, Row]) -> None:
    """A mean is left out unless every row counts in it."""
    columns = zip(*map(speeds, rows.values()), strict=True)
    means = [None if None in column else statistics.geometric_mean(column) for column in columns]
    print_line(f"**{group}**", "", "", *cells(means, "**{:.2f}**"), "", "")
    for name, row in rows.items():
        print_line(
            name if row.is_right else f"{name}: FAILED",
            *cells([row.graph_ms.get(OURS), row.graph_ms.get(INDUCTOR)], "{:.3g}"),
            *cells(speeds(row), "{:.2f}"),
            *cells([row.first_s.get(OURS), row.first_s.get(INDUCTOR)], "{:.1f}"),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression over 'GROUP/NAME'")
    parser.add_argument(
        "--budget", type=float, default=0, help="seconds of tuning for each graph; by default none"
    )
    parser.add_argument("--jobs", type=int, default=10, help="cases that start side by side")
    parser.add_argument(
        "--quick", action="store_true", help="leave out Inductor, whose compiles take longest"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs through OpenCL")
    args = parser.parse_args()
    cases = [
        (group, name) for group in GROUPS for name in GROUPS[group] if re.search(args.only, f"{group}/{name}")
    ]
    if not cases:
        parser.error(f"no case matches {args.only!r}; the groups are {', '.join(GROUPS)}")

    rows = []
    with fresh_daemon() as daemon, tempfile.TemporaryDirectory() as cache:
        os.environ.update(
            KERNMILL_URL=daemon.url, TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="3"
        )
        for start in range(0, len(cases), args.jobs):
            rows += run_side_by_side(cases[start : start + args.jobs], args)

    results = dict(zip(cases, rows, strict=True))
    print_line("step", *COLUMNS)
    print_line("---", *["--:"] * len(COLUMNS))
    for group, members in groupby(cases, key=lambda case: case[0]):
        print_group(group, {case[1]: results[case] for case in members})
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(f"\n{hardware}, {os.cpu_count()} cores, PyTorch {torch.__version__}")
    for (_, name), row in results.items():
        for note in row.notes:
            print(f"- {name}: {note}")
    return int(not all(row.is_right for row in rows))


if __name__ == "__main__":
    sys.exit(main())
