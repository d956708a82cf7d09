"""Checks one case under each engine, and times them in turns."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

import kernmill.torch

from .case import Case, Step, errors, is_right

OURS, INDUCTOR, REDUCE_OVERHEAD = "kernmill", "Inductor", "reduce-overhead"
ROUNDS, ROUND_S = 7, 0.06


@dataclass
class Row:
    """Each dictionary is by engine. An engine that failed or could not be captured is missing, and noted."""

    is_right: bool = False
    first_s: dict[str, float] = field(default_factory=dict)
    plain_ms: dict[str, float] = field(default_factory=dict)
    graph_ms: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def round_ms(run: Callable[[], Any], finish: Callable[[], None]) -> float:
    """Three calls show how many fit in a round, which calls that are only enqueued would not."""

    def each_s(count: int) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(count):
            run()
        finish()
        return (time.perf_counter() - start) / count

    return 1000 * each_s(min(max(int(ROUND_S / each_s(3)), 1), 100))


def captured(step: Step, repeats: int) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(repeats):
            step()
    return graph.replay


class Race:
    """Making one makes each engine's first call."""

    def __init__(self, case: Case, options: dict[str, Any], with_inductor: bool) -> None:
        self._case, self._row, self._steps = case, Row(), {}
        self._on_gpu = case.inputs[0].is_cuda
        calls = {"eager": case.call, **case.rivals}
        if with_inductor:
            calls[INDUCTOR] = torch.compile(case.call)
        calls[OURS] = torch.compile(case.call, backend=kernmill.torch.backend, options=options)
        exact, found = case.exact_outcome(), {}
        for engine, call in calls.items():
            step, start = case.step(call), time.perf_counter()
            try:
                found[engine] = errors(case.outcome(step), exact).cpu()
            except Exception as error:  # noqa: BLE001 - The other engines go on.
                self._note(engine, "failed", error)
                continue
            self._row.first_s[engine], self._steps[engine] = time.perf_counter() - start, step
        ours = found.pop(OURS, None)
        self._row.is_right = ours is not None and is_right(ours, list(found.values()))
        self._row.notes += [
            f"{name} is left to PyTorch: {why}" for name, why in kernmill.torch.report().pytorch
        ]
        if INDUCTOR in self._steps and self._on_gpu:
            self._add_reduce_overhead()

    def _note(self, engine: str, what: str, error: Exception) -> None:
        self._row.notes.append(f"{engine} {what}: {' '.join(str(error).split())[:300]}")

    def _add_reduce_overhead(self) -> None:
        """It finds Inductor's kernels compiled, so its first call says nothing."""
        compiled = self._case.step(torch.compile(self._case.call, mode=REDUCE_OVERHEAD))

        def step() -> list[torch.Tensor]:
            torch.compiler.cudagraph_mark_step_begin()
            return compiled()

        try:
            for _ in range(3):  # It warms up, records, and only then replays.
                step()
        except Exception as error:  # noqa: BLE001 - The other engines go on.
            self._note(REDUCE_OVERHEAD, "failed", error)
        else:
            self._steps[REDUCE_OVERHEAD] = step

    def _in_turns(self, runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
        """The order changes, so that a falling clock slows all alike."""
        finish = torch.cuda.synchronize if self._on_gpu else lambda: None
        rounds = [
            {engine: round_ms(runs[engine], finish) for engine in random.sample(list(runs), len(runs))}
            for _ in range(ROUNDS)
        ]
        return {engine: statistics.median(times[engine] for times in rounds) for engine in runs}

    def time(self) -> Row:
        """The caller must have the device to itself."""
        row = self._row
        row.plain_ms = self._in_turns(self._steps)
        if not self._on_gpu:
            return row
        # A replay's launch would be most of a short step's time.
        repeats = min(max(int(1 / min(row.plain_ms.values())), 1), 20)
        replays = {}
        for engine, step in self._steps.items():
            if engine == REDUCE_OVERHEAD:
                continue
            try:
                replays[engine] = captured(step, repeats)
            except RuntimeError as error:
                self._note(engine, "cannot be captured", error)
        row.graph_ms = {engine: ms / repeats for engine, ms in self._in_turns(replays).items()}
        return row
