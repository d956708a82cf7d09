"""A segment at run time: one native call, or else its operators in PyTorch."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch._C._dynamo import guards
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from kernmill._errors import ArgumentError, DeviceError, Error
from kernmill._runner import Options, Runner
from kernmill.torch._daemon import Daemon, is_final, is_users_mistake, reason_for
from kernmill.torch._host import HostProgram, with_strides
from kernmill.torch._nodes import example_of
from kernmill.torch._packing import is_part
from kernmill.torch._report import Report, is_reported, label_of, record
from kernmill.torch._schedule import allows_tf32
from kernmill.torch._sizes import evaluator
from kernmill.torch._workload import Workload

Tensors = tuple[Any, ...]
Sizes = tuple[int, ...]
Case = tuple[bool, Sizes]  # Whether TF32 is allowed, and the symbols' values.

_RETRY_S = 30
_MAX_CASES = 4096
_NAMES_IN_A_PROFILE = 6


class Plan:
    """Takes its symbols' values, the packed tensor or None, and its inputs, and gives its outputs. An input
    that is a part of the packed tensor is given as its offset. Thread safe."""

    __name__ = "kernmill_plan"  # FX names a function after this.

    def __init__(self, workload: Workload, daemon: Daemon, options: Options) -> None:
        self.workload = workload
        self.symbols = workload.symbols()
        self.operators = Counter(label_of(node) for node in workload.segment.nodes if is_reported(node))
        self.failure: Error | None = None  # That of `fetch`.
        self._daemon, self._options = daemon, options
        self._device = workload.translation.device
        self._switches = tuple(workload.segment.switches)
        self._named_sizes = [(name, self.symbols.index(symbol)) for symbol, name in workload.sizes.items()]
        self._dtypes = [example_of(node).dtype for node in workload.outputs]
        self._layouts = evaluator(list(map(workload.translation.layout_of, workload.outputs)), self.symbols)
        commonest = self.operators.most_common(_NAMES_IN_A_PROFILE)
        self._label = "kernmill: " + ", ".join(name for name, _ in commonest)

        self._runners: dict[bool, Runner] = {}
        self._ready: dict[Case, Runner] = {}  # These need no daemon.
        self._retry_at: dict[Case, float] = {}
        self._is_reported = False  # As left to PyTorch, after a call that failed.
        self._process: int | None = None  # In which it has run.

    def fetch(self) -> None:
        """Asks for the sizes that were traced. A failure is kept, and not raised."""
        hints = self.workload.translation.symbols.hints
        case = self._allows_tf32(), tuple(hints[symbol] for symbol in self.symbols)
        try:
            self._ready[case] = self._runner(case)
        except Error as failure:
            self.failure = failure
            self._pause(case, failure)

    def __call__(self, sizes: Sizes, whole: Any, *inputs: Any) -> Tensors:
        if profiler._is_profiler_enabled:
            with _RecordFunctionFast(self._label):
                return self._run(sizes, whole, inputs)
        return self._run(sizes, whole, inputs)

    def _run(self, sizes: Sizes, whole: Any, inputs: Tensors) -> Tensors:
        # Read at each call, as eager mode does: nothing is recompiled when cuDNN's switch changes.
        case = bool(self._switches) and self._allows_tf32(), sizes
        runner = self._ready.get(case)
        try:
            if runner is not None:
                return self._launch(runner, sizes, whole, inputs)
            if time.monotonic() >= self._retry_at.get(case, 0):
                return self._launch_first(case, whole, inputs)
        except Error as failure:
            # A device that fails in mid-plan may have updated some inputs, and is past saving anyway.
            has_broken = isinstance(failure, DeviceError) and self._process == os.getpid()
            if has_broken or is_users_mistake(failure):
                raise
            self._give_up(case, failure)
        outputs: Tensors = self._in_pytorch([*self._unpacked(whole, inputs), *sizes])
        return outputs

    def _launch(self, runner: Runner, sizes: Sizes, whole: Any, inputs: Tensors) -> Tensors:
        empty = self._allocator()
        layouts = zip(self._layouts(*sizes), self._dtypes, strict=False)
        outputs = tuple([empty(shape, strides, dtype) for (shape, strides), dtype in layouts])
        named = {name: sizes[position] for name, position in self._named_sizes} if sizes else {}
        try:
            runner.run(inputs, outputs, named, whole)
        except ArgumentError:
            runner.run(self._as_traced(sizes, self._unpacked(whole, inputs)), outputs, named)
        if self._process is None:
            self._process = os.getpid()
        return outputs

    def _launch_first(self, case: Case, whole: Any, inputs: Tensors) -> Tensors:
        runner = self._runner(case)
        outputs = self._daemon.attempt(partial(self._launch, runner, case[1], whole, inputs))
        if len(self._ready) >= _MAX_CASES:
            self._ready.clear()
        self._ready[case] = runner
        return outputs

    def _allocator(self) -> Callable[..., Any]:
        """PyTorch's, by the short ways that Inductor takes too."""
        device = self._device
        if device.type == "cpu":
            return guards._empty_strided_cpu  # type: ignore[no-any-return]
        if torch._C._cuda_getDevice() == device.index:
            return guards._empty_strided_cuda  # type: ignore[no-any-return]
        return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def _unpacked(self, whole: Any, inputs: Tensors) -> Tensors:
        found = zip(self.workload.inputs, inputs, strict=True)
        return tuple(whole.narrow(0, x, len(example_of(node))) if is_part(node) else x for node, x in found)

    def _as_traced(self, sizes: Sizes, inputs: Tensors) -> Tensors:
        """A hook may hand back a saved tensor with other strides."""
        updated, nodes = self.workload.segment.updates, self.workload.inputs
        found = zip(nodes, inputs, self._input_layouts(*sizes), strict=True)
        return tuple(x if node in updated else with_strides(x, *layout) for node, x, layout in found)

    @cached_property
    def _input_layouts(self) -> Callable[..., Any]:
        return evaluator(list(map(self.workload.translation.layout_of, self.workload.inputs)), self.symbols)

    def _allows_tf32(self) -> bool:
        return bool(self._switches) and all(map(allows_tf32, self._switches))

    def _runner(self, case: Case) -> Runner:
        tf32 = case[0]
        if tf32 not in self._runners:
            workload = self.workload.json | ({"math": "tf32"} if tf32 else {})
            self._runners.setdefault(tf32, self._daemon.runner(workload, self._device, self._options))
        return self._runners[tf32]

    def _pause(self, case: Case, failure: Error) -> None:
        if len(self._retry_at) >= _MAX_CASES:
            self._retry_at.clear()
        self._ready.pop(case, None)
        # In deterministic mode the results must not change once the daemon is back.
        is_for_good = is_final(failure) or self._options.frozen
        self._retry_at[case] = math.inf if is_for_good else time.monotonic() + _RETRY_S

    def _give_up(self, case: Case, failure: Error) -> None:
        if not isinstance(failure, ArgumentError):  # That concerns only this call's tensors.
            self._pause(case, failure)
        if self.failure is None and not self._is_reported:
            self._is_reported = True
            reason = reason_for(failure)
            record(Report(pytorch=Counter({(name, reason): count for name, count in self.operators.items()})))
        if not is_final(failure):
            self._daemon.warn(failure)

    @cached_property
    def _in_pytorch(self) -> Callable[[list[Any]], Any]:
        workload = self.workload
        program = HostProgram(workload.translation, workload.inputs, self.symbols)
        for node in filter(workload.translation.is_relaid, workload.inputs):
            program.settled(node)  # An operator such as `as_strided_scatter` counts on the traced strides.
        for node in workload.segment.nodes:
            program.run(node)
        outputs = tuple(map(program.stored, workload.outputs))
        for target, value in workload.segment.updates.items():
            program.call(torch.ops.aten.copy_.default, program.value(target), program.value(value))
        return program.finish(outputs)
