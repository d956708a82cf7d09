"""Launches CUDA plans: on CUDA arrays where they lie, and on NumPy arrays through copies."""

from contextlib import ExitStack

from cuda.bindings import driver as cu

from kernmill._arrays import ArrayLibrary, TorchArrays, cuda_ordinal, library_of
from kernmill._cuda_program import CudaProgram, checked, device_names
from kernmill._errors import ArgumentError, DeviceError
from kernmill._plan import Array, Plan
from kernmill._shortcut import Shortcut, torch_shortcut


class CudaLauncher:
    """A plan, loaded on each GPU at the first call there."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._programs: dict[int, CudaProgram] = {}
        self._libraries: dict[tuple[type, int], ArrayLibrary] = {}
        # The pairs of buffers that must not overlap and might: scratch is always new.
        visible = [(index, buffer) for index, buffer in enumerate(plan.buffers) if buffer.role != "scratch"]
        self._exclusive = [
            (i, first.size, j, second.size)
            for i, first in visible
            for j, second in visible
            if i < j and first.size and second.size and (first.role, second.role) != ("input", "input")
        ]

    def __call__(self, arrays: list[Array], like: Array) -> None:
        ordinal = cuda_ordinal(like)
        if ordinal is None:
            self._run_on_copies(arrays)
            return
        library = self._libraries.get((type(like), ordinal))
        if library is None:
            library = self._libraries[type(like), ordinal] = library_of(like, self._plan.buffers, ordinal)
        stream = library.stream()
        addresses = library.addresses(arrays, like, stream)
        self._check_placement(addresses)
        program = self._programs.get(ordinal) or self._load(ordinal, stream)
        program.launch(addresses, stream)
        if not library.is_stream_ordered:
            program.wait(stream)

    def shortcut_for(self, inputs: tuple[Array, ...], places: list[int]) -> Shortcut | None:
        ordinal = cuda_ordinal(inputs[0])
        if ordinal is None:
            return None
        library, program = self._libraries[type(inputs[0]), ordinal], self._programs[ordinal]
        if not isinstance(library, TorchArrays):
            return None
        return torch_shortcut(self._plan.buffers, places, inputs, library.stream, program.launch)

    def _load(self, ordinal: int, stream: int) -> CudaProgram:
        return self._programs.setdefault(ordinal, CudaProgram(self._plan, ordinal, stream))

    def _check_placement(self, addresses: list[int]) -> None:
        buffers = self._plan.buffers
        for buffer, address in zip(buffers, addresses, strict=True):
            if address % buffer.alignment:
                raise ArgumentError(
                    f"`{buffer.name}` does not start on a {buffer.alignment}-byte boundary; pass a copy"
                )
        for i, first_size, j, second_size in self._exclusive:
            if -first_size < addresses[i] - addresses[j] < second_size:
                raise ArgumentError(
                    f"`{buffers[i].name}` and `{buffers[j].name}` overlap, and one is written"
                )

    def _run_on_copies(self, arrays: list[Array]) -> None:
        # NumPy is needed by those alone who pass its arrays.
        from kernmill._host import host_spans

        with host_spans(self._plan.buffers, arrays) as spans:
            self._run_on_spans(spans)

    def _run_on_spans(self, spans: list[Array]) -> None:
        buffers = self._plan.buffers
        name = self._plan.document["device"]["name"]
        if name not in device_names():
            raise DeviceError(f"the plan is for {name}, but this machine has: {', '.join(device_names())}")
        ordinal = device_names().index(name)
        program = self._programs.get(ordinal) or self._load(ordinal, 0)
        with program.context(), ExitStack() as allocations:
            addresses = []
            for buffer, span in zip(buffers, spans, strict=True):
                addresses.append(int(checked(cu.cuMemAlloc(max(buffer.size, 1)))))
                allocations.callback(cu.cuMemFree, addresses[-1])
                if buffer.size and buffer.role in ("input", "inout"):
                    checked(cu.cuMemcpyHtoD(addresses[-1], span.ctypes.data, buffer.size))
            program.launch(addresses, 0)
            program.wait(0)
            for buffer, span, address in zip(buffers, spans, addresses, strict=True):
                if buffer.size and buffer.role in ("output", "inout"):
                    checked(cu.cuMemcpyDtoH(span.ctypes.data, address, buffer.size))
