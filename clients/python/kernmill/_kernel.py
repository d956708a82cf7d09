"""A workload as a Python function."""

import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from time import monotonic
from typing import Any, Protocol

from kernmill._connection import Connection
from kernmill._errors import ArgumentError, DeviceError, Error
from kernmill._plan import Array, Plan, element_strides
from kernmill._shortcut import Shortcut
from kernmill._sizes import infer

# How long a kernel waits before it asks for a better plan. The wait doubles while a tune is pending.
_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_S = 60.0
# For how many of its sizes a plan with ranges keeps a launcher.
_KEPT_SIZES = 256


class Launcher(Protocol):
    def __call__(self, arrays: list[Array], like: Array) -> None:
        """Runs a plan on one array for each of its buffers, and puts new arrays in place of each None.
        `like` is the caller's first array, whose library and device the new ones share."""

    def shortcut_for(self, inputs: tuple[Array, ...], places: list[int]) -> Shortcut | None:
        """A quicker way for calls like this one, which has run. `places` are its buffers' among them."""


def _launcher_for(plan: Plan) -> Launcher:
    backend = plan.document["device"]["backend"]
    try:
        if backend == "cuda":
            from kernmill._cuda import CudaLauncher

            return CudaLauncher(plan)
        from kernmill._opencl import OpenCLLauncher

        return OpenCLLauncher(plan)
    except ImportError as missing:
        raise DeviceError(f"{missing}: this plan needs `pip install 'kernmill[{backend}]'`") from missing


def _parameters(workload: Mapping[str, Any], plan: Plan) -> tuple[str, ...]:
    """The inputs in the order that the caller wrote them. A plan lists only those that it reads."""
    if workload.get("op") == "custom":
        written = [arg["name"] for arg in workload["args"] if arg.get("role") in ("input", "inout")]
    else:
        written = list(workload["inputs"])
    read = [buffer.name for buffer in plan.buffers if buffer.role in ("input", "inout")]
    return tuple(dict.fromkeys(written + read))


def _result_names(workload: Mapping[str, Any], plan: Plan) -> list[str]:
    """A graph's in the order that the caller wrote them, and an operator's in its own."""
    listed = (workload if plan.document["workload"]["op"] == "graph" else plan.document["workload"]).get(
        "outputs"
    )
    return list(listed or (buffer.name for buffer in plan.buffers if buffer.role in ("output", "inout")))


def _clues(document: dict[str, Any], arrays: dict[str, Array]) -> list[tuple[str, int, str]]:
    """What the arrays say about the formulas of their shapes and then, less surely, of their strides."""
    inputs = document["workload"]["inputs"]  # Those that the plan does not read are here too.
    described = {name: each if isinstance(each, dict) else {"shape": each} for name, each in inputs.items()}
    described |= {each["name"]: each for each in document["buffers"] if each["role"] != "scratch"}
    shapes, strides = [], []
    for name, array in arrays.items():
        if name not in described or not hasattr(array, "shape"):
            continue
        shape, steps = described[name]["shape"], described[name].get("strides")
        if len(array.shape) != len(shape):
            raise ArgumentError(f"`{name}` has shape {list(array.shape)}, but the kernel takes {shape}")
        for axis, size in enumerate(array.shape):
            shapes.append((shape[axis], size, f"axis {axis} of `{name}`"))
        if steps and (hasattr(array, "strides") or hasattr(array, "stride")):
            for axis, stride in enumerate(element_strides(array) or ()):
                if array.shape[axis] > 1:
                    strides.append((steps[axis], int(stride), f"stride {axis} of `{name}`"))
    return [clue for clue in shapes + strides if isinstance(clue[0], str)]


class _Binding:
    """One plan, and how a call's arguments map onto its buffers."""

    def __init__(self, plan: Plan, parameters: tuple[str, ...], results: list[str]) -> None:
        self.plan = plan
        self.ranges: dict[str, Any] = plan.document.get("ranges", {})
        # Loaded by the first call, so compiling needs no device.
        self.launcher_at = lru_cache(_KEPT_SIZES)(lambda *sizes: _launcher_for(plan.at(dict(sizes))))
        self.shortcut: Shortcut | None = None
        # A call's arrays have one place each: the parameters, the outputs, and a last one that stays empty.
        outputs = [buffer.name for buffer in plan.buffers if buffer.role == "output"]
        self.places = {name: place for place, name in enumerate((*parameters, *outputs))}
        self.blanks = (None,) * (len(self.places) + 1)
        self.sources = [-1 if b.role == "scratch" else self.places[b.name] for b in plan.buffers]
        roles = [buffer.role for buffer in plan.buffers]
        self.required = [index for index, role in enumerate(roles) if role in ("input", "inout")]
        self.results = [plan.index_of(name) for name in results]
        # A shortcut has one set of shapes, and gives results in the plan's order.
        self.seeks_shortcut = not self.ranges and self.results == sorted(self.results)

    def take_sizes(self, named: dict[str, Array]) -> dict[str, int]:
        """Removes the sizes from a call's keywords. One may have the name of an array."""
        names = [name for name in self.ranges if isinstance(named.get(name), Integral)]
        return {name: int(named.pop(name)) for name in names}

    def launcher_for(self, given: list[Array], sizes: dict[str, int]) -> Launcher:
        if not self.ranges:
            return self.launcher_at()
        clues = _clues(self.plan.document, {name: given[place] for name, place in self.places.items()})
        return self.launcher_at(*sorted(infer(self.ranges, sizes, clues).items()))


class Kernel:
    """Runs one workload. Made by `Client.compile`, and safe to call from several threads.

    While it is in use it asks the daemon, in the background, whether a better plan has replaced its own.
    It needs nothing else from the daemon, so it keeps working when that goes away.
    """

    def __init__(self, connection: Connection, request: dict[str, Any]) -> None:
        answer = connection.post("/v1/compile", request)
        plan = Plan.fetch(answer["plan"], connection)
        self._connection = connection
        self._lookup = {**request, "workload": plan.document["workload"], "tune": "off", "cached_only": True}
        self._lookup["device"] = plan.document["device"]["fingerprint"]
        self._parameters = _parameters(request["workload"], plan)
        self._results = _result_names(request["workload"], plan)
        self._binding = _Binding(plan, self._parameters, self._results)
        self._wait_s = _FIRST_WAIT_S if answer["job"] and not plan.document["tuned"] else _LONGEST_WAIT_S
        self._next_lookup = monotonic() + self._wait_s

    @property
    def plan(self) -> dict[str, Any]:
        """The plan that the next call will run, as the daemon sent it."""
        return self._binding.plan.document

    def __repr__(self) -> str:
        operator, device = self.plan["workload"]["op"], self.plan["device"]["name"]
        return f"<kernmill.Kernel {operator}({', '.join(self._parameters)}) on {device}>"

    def __call__(self, /, *inputs: Array, **named: Array) -> Any:
        """Takes the inputs in the workload's order or by name. Outputs that are not given by name are
        allocated. Returns the output, or a tuple if there are several. Sizes with ranges follow from the
        arrays, or may be given by name too."""
        if monotonic() > self._next_lookup:
            self._next_lookup = math.inf
            threading.Thread(target=self._look_for_better_plan, name="kernmill", daemon=True).start()
        binding = self._binding
        if binding.shortcut and not named and (result := binding.shortcut(inputs)) is not None:
            return result
        sizes = binding.take_sizes(named) if named else {}
        given = [*inputs, *binding.blanks]
        if named or len(inputs) > len(self._parameters):
            self._add_named(binding, given, len(inputs), named)
        arrays = [given[place] for place in binding.sources]
        for index in binding.required:
            if arrays[index] is None:
                raise ArgumentError(
                    f"`{binding.plan.buffers[index].name}` is missing from the call of {self!r}"
                )
        launcher = binding.launcher_for(given, sizes)
        launcher(arrays, inputs[0] if inputs else next(iter(named.values()), None))
        if binding.seeks_shortcut and inputs and not named:
            binding.seeks_shortcut = False
            binding.shortcut = launcher.shortcut_for(inputs, binding.sources)
        results = binding.results
        return arrays[results[0]] if len(results) == 1 else tuple(arrays[index] for index in results)

    def _add_named(self, binding: _Binding, given: list[Array], count: int, named: dict[str, Array]) -> None:
        if count > len(self._parameters):
            raise ArgumentError(f"{self!r} was given {count} arrays; pass an output by its name")
        for name, array in named.items():
            place = binding.places.get(name)
            if place is None:
                raise ArgumentError(f"there is no array `{name}`; there are {', '.join(binding.places)}")
            if place < count:
                raise ArgumentError(f"`{name}` was given twice")
            given[place] = array

    def _look_for_better_plan(self) -> None:
        with suppress(Error):  # The plan in hand is still right.
            lookup = {**self._lookup, "better_than": self.plan["id"], "wait_s": 0}
            document = self._connection.post("/v1/compile", lookup)["plan"]
            if document["id"] != self.plan["id"]:
                self._binding = _Binding(
                    Plan.fetch(document, self._connection), self._parameters, self._results
                )
        self._wait_s = _LONGEST_WAIT_S if self.plan["tuned"] else min(2 * self._wait_s, _LONGEST_WAIT_S)
        self._next_lookup = monotonic() + self._wait_s
