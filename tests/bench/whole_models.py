#!/usr/bin/env python3
"""Checks and times whole models under kernmill.load, beside ONNX Runtime, LiteRT or eager PyTorch.

A model passes if no output differs from the peer's by more than 1e-3 of that output's largest value.
It needs onnx, onnxscript, torch, torchvision and transformers to export the models, and onnxruntime and
ai-edge-litert as peers. With `--device cuda` it takes by default only models that need no download.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import platform
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from fresh_daemon import ROOT, fresh_daemon
from model_files import SUBJECTS, Feeds, model_file, torch_module

import kernmill
from kernmill._readers import open_model

TOLERANCES = {"strict": 1e-3, "tf32": 2e-2}  # tf32 has ten bits, and the two sides round differently.
VISION = ["resnet50", "mobilenet_v3", "inception_v3"]
DEFAULT_MODELS = {
    "opencl": [*VISION, "minilm", "gpt2", "hand_landmark_full", "two_down_two_up"],
    "cuda": [*VISION, "random_bert", "random_gpt2"],
}
# Those that the runner asks for.
FEATURES = ["dependent_launch", "offsets", "prepare", "ranges", "tensor_map"]
CORES = len(os.sched_getaffinity(0))

Run = Callable[[Feeds], dict[str, Any]]


def onnx_runtime(path: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def litert(path: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=CORES)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(feeds: Feeds) -> dict[str, Any]:
        for each in inputs:
            interpreter.set_tensor(each["index"], feeds[each["name"]])
        interpreter.invoke()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in outputs}

    return run


def pytorch(name: str, device: str, math: str) -> Run:
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = math == "tf32"
    module = torch_module(name).to("cuda" if device == "cuda" else "cpu")
    return lambda feeds: {"result": module(*map(torch.as_tensor, feeds.values()))}


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def difference(found: dict[str, Any], expected: dict[str, Any]) -> float:
    """The largest, relative to its output's largest value. NaN if the outputs are not alike."""
    pairs = [(on_host(found[name]), on_host(array)) for name, array in expected.items()]
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return np.nan
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def post(url: str, body: str) -> None:
    """It has no time limit, as a large model takes a small CPU minutes to compile."""
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc)) as connection:
        connection.request("POST", address.path, body)
        response = connection.getresponse()
        answer = response.read()
    if response.status != HTTPStatus.OK:
        raise RuntimeError(answer.decode()[:2000])


def scratch_bytes(plan: dict[str, Any]) -> int:
    return sum(
        each["bytes"] for each in plan["buffers"] if each["role"] == "scratch" and "within" not in each
    )


def live_bytes(plan: dict[str, Any]) -> int:
    """The most that the values in scratch need at one time, each from its first call to its last."""
    scratch = {each["name"]: each for each in plan["buffers"] if each["role"] == "scratch"}
    calls = [call for call in plan.get("calls", []) if not call.get("once")]
    uses: dict[int, list[tuple[int, int, int]]] = {}
    for position, call in enumerate(calls):
        for binding in call["buffers"].values():
            if buffer := scratch.get(binding["buffer"]):
                start = buffer.get("offset", 0)
                uses.setdefault(binding["value"], []).append((position, start, start + buffer["bytes"]))
    changes = [0] * (len(calls) + 1)
    for positions, starts, ends in (zip(*each, strict=True) for each in uses.values()):
        changes[min(positions)] += max(ends) - min(starts)
        changes[max(positions) + 1] -= max(ends) - min(starts)
    return max(accumulate(changes))


def peer_of(name: str, path: Path, args: argparse.Namespace) -> tuple[str, Run]:
    if path.suffix == ".tflite":
        return "LiteRT", litert(path)
    if SUBJECTS[name].module and (args.device == "cuda" or not importlib.util.find_spec("onnxruntime")):
        return "PyTorch", pytorch(name, args.device, args.math)
    return "ONNX Runtime", onnx_runtime(path)


class Trial:
    """One model, whose methods print what they find."""

    def __init__(self, name: str, path: Path, daemon: Any, args: argparse.Namespace) -> None:
        self._name, self._path, self._daemon, self._args = name, path, daemon, args
        self._feeds = SUBJECTS[name].feeds()[: args.shapes]
        self._peer_name, self._peer = peer_of(name, path, args)
        self._on_gpu = args.device == "cuda" and self._peer_name == "PyTorch"

    def run(self) -> bool:
        self._ask()
        seconds, model = timed(partial(self._loaded, tune="off"))
        self._show(f"loaded and run once in {seconds:.2f} s")
        self._describe(model.plan)
        passed = self._check(model, self._feeds)
        self._race(model, "untuned")
        if self._args.budget:
            model = self._loaded(tune="wait", budget_s=self._args.budget)
            passed &= self._check(model, self._feeds[:1])
            self._race(model, f"tuned for {self._args.budget:g} s")
        return passed

    def _show(self, text: str) -> None:
        print(f"{self._name}: {text}", flush=True)

    def _placed(self, feeds: Feeds) -> Feeds:
        if not self._on_gpu:
            return feeds
        import torch

        return {name: torch.from_numpy(array).cuda() for name, array in feeds.items()}

    def _finish(self) -> None:
        if self._on_gpu:
            sys.modules["torch"].cuda.synchronize()

    def _loaded(self, **options: Any) -> Any:
        client, args = kernmill.Client(self._daemon.url), self._args
        model = kernmill.load(self._path, client=client, device=args.device, math=args.math, **options)
        model.run(self._placed(self._feeds[0]))
        self._finish()
        return model

    def _ask(self) -> None:
        """Times the daemon alone: from the request until the last byte of the plan."""
        source, parts = open_model(self._path), []
        steps = zip(
            ("first answer", "from the cache", "new batch"), [self._feeds[0], *self._feeds], strict=False
        )
        for label, feeds in steps:
            workload = source.translate({name: array.shape for name, array in feeds.items()}).workload
            request = {"workload": workload | {"math": self._args.math}, "device": self._args.device}
            body = json.dumps(request | {"tune": "off", "features": FEATURES})
            before = self._daemon.compiles()
            seconds, _ = timed(partial(post, f"{self._daemon.url}/v1/compile", body))
            parts.append(f"{label} {seconds:.3f} s ({self._daemon.compiles() - before} compiles)")
        self._show(", ".join(parts))

    def _describe(self, plan: dict[str, Any]) -> None:
        launches = sum(not launch.get("once") for launch in plan["launches"])
        scratch, live = scratch_bytes(plan), live_bytes(plan)
        memory = f"{scratch / 2**20:.2f} MiB of scratch, {scratch / max(live, 1):.2f} times the live values"
        self._show(f"{launches} launches of {len(plan.get('regions', [plan]))} regions, {memory}")

    def _check(self, model: Any, all_feeds: list[Feeds]) -> bool:
        errors = {}
        for feeds in map(self._placed, all_feeds):
            shape = "x".join(map(str, next(iter(feeds.values())).shape))
            errors[shape] = difference(model.run(feeds), self._peer(feeds))
        passed = all(error <= TOLERANCES[self._args.math] for error in errors.values())
        found = ", ".join(f"{error:.1e} at {shape}" for shape, error in errors.items())
        self._show(f"{'agrees with' if passed else 'DIFFERS FROM'} {self._peer_name}: {found}")
        return passed

    def _race(self, model: Any, label: str) -> None:
        feeds = self._placed(self._feeds[0])
        (ours, host), (theirs, _) = (
            self._seconds_each(partial(run, feeds)) for run in (model.run, self._peer)
        )
        times = (
            f"{1e3 * ours:.2f} ms, {self._peer_name} {1e3 * theirs:.2f} ms: {theirs / ours:.2f} of its speed"
        )
        # With arrays on the host, a call returns only once it is done.
        self._show(
            f"{label} {times}" + (f"; a call costs the host {1e6 * host:.1f} µs" if self._on_gpu else "")
        )

    def _seconds_each(self, call: Callable[[], Any]) -> tuple[float, float]:
        """Until the results are there, and until the calls have returned. Each is a median."""
        count, whole, host = 10 if self._on_gpu else 1, [], []
        for _ in range(self._args.rounds + 1):
            start = time.perf_counter()
            for _ in range(count):
                call()
            host.append((time.perf_counter() - start) / count)
            self._finish()
            whole.append((time.perf_counter() - start) / count)
        return statistics.median(whole[1:]), statistics.median(host[1:])


def describe_machine(daemon: Any, backend: str) -> str:
    names = [each["name"] for each in daemon.get("/v1/devices")["devices"] if each["backend"] == backend]
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{', '.join(names)}; {CORES} cores of {processor[1] if processor else platform.machine()}"


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(SUBJECTS))
    parser.add_argument("--device", choices=DEFAULT_MODELS, default="opencl")
    parser.add_argument("--math", choices=TOLERANCES, default="strict", help="on both sides")
    parser.add_argument("--budget", type=float, default=0, help="seconds to tune each model; by default none")
    parser.add_argument("--shapes", type=int, help="checks only so many of each model's shapes")
    parser.add_argument("--rounds", type=int, default=15, help="of timing")
    parser.add_argument("--folder", type=Path, default=ROOT / ".cache" / "models", help="keeps the models")
    parser.add_argument("--store", type=Path, help="a cache to keep; by default each model has an empty one")
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in SUBJECTS]:
        parser.error(f"there is no model {unknown[0]}")
    return args


def passes(name: str, file: Future[Path], args: argparse.Namespace) -> bool:
    try:
        with fresh_daemon(args.store) as daemon:
            print(f"{name}: on {describe_machine(daemon, args.device)}", flush=True)
            return Trial(name, file.result(), daemon, args).run()
    except Exception:  # noqa: BLE001 - The other models go on.
        print(f"{name}: {traceback.format_exc(limit=-4)}", flush=True)
        return False


def main() -> int:
    args = parsed_arguments()
    names = args.models or DEFAULT_MODELS[args.device]
    # Exports are slow, so they run side by side, and are over before anything is timed.
    with ProcessPoolExecutor(min(CORES, len(names)), multiprocessing.get_context("spawn")) as pool:
        files = {name: pool.submit(model_file, args.folder, name) for name in names}
    failed = [name for name, file in files.items() if not passes(name, file, args)]
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
