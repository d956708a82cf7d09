"""Launches OpenCL plans on NumPy arrays, through PyOpenCL."""

import threading
from functools import cache
from typing import Any

import pyopencl as cl

from kernmill._errors import DeviceError
from kernmill._host import host_spans
from kernmill._plan import Array, Plan, scalar_bytes


def _local_devices() -> list[Any]:
    try:
        return [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:  # The loader's way of saying that no driver is installed.
        return []


@cache
def _queue_on(name: str) -> Any:
    devices = _local_devices()
    for device in devices:
        if device.name.strip() == name:
            return cl.CommandQueue(cl.Context([device]))
    found = ", ".join(device.name.strip() for device in devices) or "none"
    raise DeviceError(f"the plan is for {name}, but this machine's OpenCL devices are: {found}")


class OpenCLLauncher:
    """A plan, loaded. Each call copies the inputs to the device and waits for the results."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._queue = _queue_on(plan.document["device"]["name"])
        self._lock = threading.Lock()  # An OpenCL kernel holds its arguments.
        context = self._queue.context
        try:
            for digest, code in plan.binaries.items():
                if digest not in plan.loaded:
                    plan.loaded[digest] = cl.Program(context, context.devices, [code]).build()
            self._launches = [
                (cl.Kernel(plan.loaded[each["binary"]], each["kernel"]), each) for each in plan.launches
            ]
        except cl.Error as failure:
            raise DeviceError(f"OpenCL could not load the plan: {failure}") from failure

    def __call__(self, arrays: list[Array], like: Array) -> None:
        try:
            with host_spans(self._plan.buffers, arrays) as spans, self._lock:
                self._run(spans)
        except cl.Error as failure:
            raise DeviceError(f"OpenCL could not run the plan: {failure}") from failure

    def shortcut_for(self, inputs: tuple[Array, ...], places: list[int]) -> None:
        """The copies take far longer than any checks."""

    def _run(self, spans: list[Array]) -> None:
        queue, buffers = self._queue, self._plan.buffers
        # OpenCL has no empty buffers.
        memory = {b.name: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(b.size, 1)) for b in buffers}
        for buffer, span in zip(buffers, spans, strict=True):
            if buffer.size and buffer.role in ("input", "inout"):
                cl.enqueue_copy(queue, memory[buffer.name], span)
        for kernel, launch in self._launches:
            for position, argument in enumerate(launch["args"]):
                ((kind, value),) = argument.items()
                kernel.set_arg(position, memory[value] if kind == "buffer" else scalar_bytes(kind, value))
            threads = [blocks * size for blocks, size in zip(launch["grid"], launch["block"], strict=True)]
            cl.enqueue_nd_range_kernel(queue, kernel, threads, launch["block"])
        for buffer, span in zip(buffers, spans, strict=True):
            if buffer.size and buffer.role in ("output", "inout"):
                cl.enqueue_copy(queue, span, memory[buffer.name])
        queue.finish()
