"""Compares the plans of random workloads with NumPy, and prints each workload that fails.

    python tests/bench/random_regions.py --seeds 0:2000 --device cuda --jobs 12 --seconds 500

It needs NumPy, and for OpenCL pyopencl. KERNMILL names the program. A seed takes its turn among the kinds.
"""

import argparse
import json
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from fresh_daemon import fresh_daemon

# isort: split
from regions.check import check
from regions.generator import KINDS, WEIGHTED_KINDS, random_workload


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", default="0:100", help="FIRST:END, without END")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=WEIGHTED_KINDS, metavar="KIND")
    parser.add_argument("--elements", type=int, default=20_000, help="about the most that a tensor has")
    parser.add_argument("--replay", type=Path, help="check the workloads in this file, one a line, instead")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tune", type=float, default=0, help="seconds for each; 0 checks the first answer")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start nothing after this long")
    return parser.parse_args()


def cases_of(options):
    if options.replay:
        lines = options.replay.read_text().splitlines()
        yield from (
            (f"line {number}", json.loads(line)) for number, line in enumerate(lines, 1) if line[:1] == "{"
        )
        return
    for seed in range(*map(int, options.seeds.split(":"))):
        kind = options.kinds[seed % len(options.kinds)]
        yield f"seed {seed}, {kind}", random_workload(kind, seed, options.elements)


def work(url, options, next_case):
    """Gives whether each case passed. A fault can spoil a driver's context, so a failure ends the process."""
    outcomes, case = [], next_case()
    while case:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            error = None
            while case and not error:
                title, workload = case
                if error := process.submit(check, url, options.device, workload, options.tune).exception():
                    print(f"{title}: {error!r:.3000}\n{json.dumps(workload)}\n", end="", flush=True)
                outcomes.append(error is None)
                case = next_case()
    return outcomes


def main():
    options = read_options()
    cases, lock, deadline = cases_of(options), threading.Lock(), time.monotonic() + options.seconds

    def next_case():
        with lock:
            return next(cases, None) if time.monotonic() < deadline else None

    with fresh_daemon() as daemon, ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(work, daemon.url, options, next_case) for _ in range(options.jobs)]
        outcomes = [outcome for job in jobs for outcome in job.result()]
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
