"""SIGKILL at random moments of compiling, tuning, importing and evicting.

KILLS=200 makes it a long run, and KILLS_SEED repeats one's choices.
"""

import hashlib
import http.client
import itertools
import json
import os
import random
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import PATIENCE_S, eventually, is_alive
from workloads import large_search, scaling

KILLS = int(os.environ.get("KILLS", "4"))
SEED = int(os.environ.get("KILLS_SEED", random.randrange(1 << 32)))
PLANS_A_BUNDLE = 4


class Ledger:
    """What a daemon has promised its clients, over all its lives."""

    def __init__(self, bundles):
        self.bundles = bundles
        self.requests = {}  # By key.
        self.tuned = set()
        self.jobs = set()
        self.counts = dict.fromkeys(["answered", "tuned", "imports", "evicted", "jobs kept"], 0)
        self.numbers = itertools.count(1)

    def ask(self, daemon, workload, **options):
        answer = daemon.compile(workload, **options)
        self.requests[answer["key"]] = workload
        self.counts["answered"] += 1
        if answer["plan"]["tuned"]:
            self.tuned.add(answer["key"])
            self.counts["tuned"] += 1
        elif answer["job"]:
            self.jobs.add(answer["job"])

    def compile(self, daemon):
        self.ask(daemon, scaling(1000 + next(self.numbers)), tune="background", budget_s=0.05)

    def adapt(self, daemon):
        self.ask(daemon, scaling(2, [next(self.numbers), 6]))
        time.sleep(0.02)

    def tune(self, daemon):
        workload = scaling(2, [next(self.numbers), 6])
        # Its entry may be evicted under it, which is answered with a problem.
        response = daemon.request(
            "POST", "/v1/compile", {"workload": workload, "tune": "wait", "budget_s": 0}
        )
        if response.status == 200:
            self.ask(daemon, workload)

    def take_bundle(self, daemon):
        data, workloads = self.bundles[next(self.numbers) % len(self.bundles)]
        imported = daemon.call("POST", "/v1/import", data)["imported"]
        self.requests |= workloads
        self.counts["imports"] += imported > 0
        time.sleep(0.1)

    def audit(self, daemon, evicted):
        """`evicted` has the keys that the last life evicted, or was about to."""
        entries = {entry["key"]: entry for entry in daemon.get("/v1/entries?limit=1000")["entries"]}
        assert daemon.call("POST", "/v1/verify") == {"entries": len(entries), "dropped": 0, "repaired": False}
        for _, workloads in self.bundles:
            if (workloads.keys() - self.requests.keys()) & entries.keys():
                self.requests |= workloads  # An import that was never answered is all there, or not at all.
        assert self.requests.keys() - entries.keys() <= evicted
        self.counts["evicted"] += len(evicted)
        self.requests = {key: workload for key, workload in self.requests.items() if key in entries}
        self.tuned -= evicted

        states = {job["id"]: job["state"] for job in daemon.get("/v1/jobs")["jobs"]}
        assert self.jobs <= states.keys()
        self.jobs = {job for job in self.jobs if states[job] in ("queued", "running")}
        self.counts["jobs kept"] += len(self.jobs)

    def ask_again(self, daemon):
        """The daemon is free to compile, and must have no tunes, which would."""
        for key, workload in self.requests.items():
            answer = daemon.compile(workload)
            assert (answer["key"], answer["origin"]) == (key, "cache")
            assert answer["plan"]["tuned"] or key not in self.tuned
            for launch in answer["plan"]["launches"]:
                code = daemon.request("GET", f"/v1/binaries/{launch['binary']}").data
                assert hashlib.sha256(code).hexdigest() == launch["binary"]
        assert daemon.compiles() == 0


def make_bundles(builder):
    bundles = []
    for first in range(10**5, 10**5 + 3 * PLANS_A_BUNDLE, PLANS_A_BUNDLE):
        workloads = [scaling(3, [rows, 1]) for rows in range(first, first + PLANS_A_BUNDLE)]
        by_key = {builder.compile(workload)["key"]: workload for workload in workloads}
        bundles.append((builder.request("POST", "/v1/export", {"workloads": workloads}).data, by_key))
    return bundles


def until_killed(work, daemon):
    with suppress(ConnectionError, http.client.HTTPException, json.JSONDecodeError):
        while True:
            work(daemon)


def test_kills_under_load_lose_nothing(start, daemon, tmp_path):
    print(f"KILLS_SEED={SEED}")
    chance = random.Random(SEED)
    ledger = Ledger(make_bundles(daemon))
    data, copy = tmp_path / "data", tmp_path / "copy"
    flags = ["--listen", "127.0.0.1:0", "--data"]
    for life in range(KILLS):
        with (tmp_path / "log").open("w") as log:
            victim = start(*flags, data, "--max-size", "400K", "--log-level", "debug", stderr=log)
        with ThreadPoolExecutor(4) as pool:
            before = ledger.counts["answered"]
            loads = (ledger.compile, ledger.adapt, ledger.tune, ledger.take_bundle)
            running = [pool.submit(until_killed, work, victim) for work in loads]
            try:
                # Most lives get as far as an answer, however slow the machine is.
                if life % 4 != 3:
                    eventually(lambda before=before: ledger.counts["answered"] > before)
                time.sleep(chance.uniform(0, 2))
                workers = victim.workers()
            finally:
                victim.kill()
            for load in running:
                load.result()
        eventually(lambda workers=workers: not any(map(is_alive, workers)))
        evicted = set(re.findall(r"entry (\w+) makes room", (tmp_path / "log").read_text()))
        # The audit cancels the jobs of a copy, so that the next life still has them.
        shutil.copytree(data, copy)
        auditor = start(*flags, copy)  # With no limit, so that nothing is evicted while it is counted.
        ledger.audit(auditor, evicted)
        auditor.cancel_jobs()
        assert auditor.stop() == 0
        auditor = start(*flags, copy)
        ledger.ask_again(auditor)
        assert auditor.stop() == 0
        shutil.rmtree(copy)

    print(f"{KILLS} kills: {ledger.counts}")


def test_a_tune_that_was_killed_goes_on_unasked(start):
    victim = start()
    answer = victim.compile(large_search(0))
    job = victim.call("POST", f"/v1/entries/{answer['key']}/tune", {"budget_s": 3})["id"]
    tried = victim.get(f"/v1/jobs/{job}?wait_s={PATIENCE_S}&after=0")["trials"]
    victim.kill()

    survivor = start()
    ended = survivor.ended_job(job)
    assert (ended["state"], ended["trials"][: len(tried)]) == ("done", tried)
    assert survivor.compile(large_search(0))["plan"]["tuned"]
