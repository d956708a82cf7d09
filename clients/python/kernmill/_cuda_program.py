"""A plan loaded on one GPU, through cuda-bindings. It knows addresses and streams, and no arrays."""

import ctypes
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from cuda.bindings import driver as cu

from kernmill._errors import DeviceError
from kernmill._plan import Plan, scalar_bytes

_TENSOR_MAP_BYTES = 128
_MAX_TENSOR_RANK = 5

# Programs that a CUDA graph has captured. Nobody tells us when a graph dies, so they stay for good.
_captured: list["CudaProgram"] = []
# (context, module) of collected modules. The collector may run during a capture, when unloading is
# forbidden, so they wait for the next load.
_retired: list[tuple[Any, Any]] = []
_unloading = threading.Lock()


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call."""
    if result[0]:
        raise DeviceError(f"the CUDA driver reported {result[0].name}")
    return result[-1]


@cache
def device_names() -> tuple[str, ...]:
    """By ordinal."""
    try:
        checked(cu.cuInit(0))
    except RuntimeError as failure:
        raise DeviceError(
            f"the plan is for a CUDA device, but NVIDIA's driver is missing: {failure}"
        ) from None
    devices = (checked(cu.cuDeviceGet(ordinal)) for ordinal in range(checked(cu.cuDeviceGetCount())))
    return tuple(
        checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode().strip() for device in devices
    )


@cache
def _primary_context(ordinal: int) -> Any:
    return checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(ordinal))))


@contextmanager
def _current(context: Any) -> Iterator[None]:
    checked(cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@contextmanager
def _despite_capture() -> Iterator[None]:
    """A better plan can arrive while a graph is being captured. Loading it queues no work, so it is safe."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(before)


_stream_handle = lru_cache(maxsize=64)(cu.CUstream)


def _unload_retired() -> None:
    with _unloading:
        while _retired:
            context, module = _retired.pop()
            with _current(context):
                checked(cu.cuCtxSynchronize())  # Its last launches may still be queued.
                checked(cu.cuModuleUnload(module))


def _encode_tensor_map(recipe: dict[str, Any], address: int, location: int) -> None:
    """Calls the driver directly: cuda-bindings would encode into a map that lacks the required alignment."""

    def array(kind: Any, field: str) -> Any:
        return (kind * _MAX_TENSOR_RANK)(*recipe[field])

    driver = ctypes.CDLL("libcuda.so.1")
    if "box_dim" in recipe:
        encode = driver.cuTensorMapEncodeTiled
        extent = [array(ctypes.c_uint32, "box_dim")]
    else:
        encode = driver.cuTensorMapEncodeIm2col
        extent = [array(ctypes.c_int, "lower_corner"), array(ctypes.c_int, "upper_corner")]
        extent += [recipe["channels_per_pixel"], recipe["pixels_per_column"]]
    status = encode(
        ctypes.c_void_p(location),
        recipe["data_type"],
        len(recipe["global_dim"]),
        ctypes.c_void_p(address),
        array(ctypes.c_uint64, "global_dim"),
        array(ctypes.c_uint64, "global_strides"),
        *extent,
        array(ctypes.c_uint32, "element_strides"),
        *(recipe[field] for field in ("interleave", "swizzle", "l2_promotion", "oob_fill")),
    )
    checked((cu.CUresult(status),))


class _TensorMap:
    """Encoded on first use. Afterwards only its address is replaced, which costs far less."""

    def __init__(self, recipe: dict[str, Any], buffer_index: int) -> None:
        self.buffer_index = buffer_index
        self._recipe = recipe
        self._storage = ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES)
        self.location = -(-ctypes.addressof(self._storage) // _TENSOR_MAP_BYTES) * _TENSOR_MAP_BYTES
        self._map = cu.CUtensorMap(_ptr=self.location)
        self._target: int | None = None

    def point_at(self, address: int) -> None:
        if self._target is None:
            _encode_tensor_map(self._recipe, address, self.location)
        elif self._target != address:
            checked(cu.cuTensorMapReplaceAddress(self._map, address))
        self._target = address


class _Module:
    """A binary, loaded in the current context for as long as a program or a plan holds this."""

    def __init__(self, code: bytes, context: Any) -> None:
        self.handle = checked(cu.cuModuleLoadData(code))
        weakref.finalize(self, _retired.append, (context, self.handle))


class CudaProgram:
    """Thread safe. Each launch's table of arguments is built once and points into `_addresses`, so a
    call only has to write the buffers' addresses there."""

    def __init__(self, plan: Plan, ordinal: int, stream: int) -> None:
        wanted, found = plan.document["device"]["name"], device_names()[ordinal]
        if wanted != found:
            raise DeviceError(
                f"the plan is for {wanted}, but the arrays are on cuda:{ordinal}, which is {found}"
            )
        self._context = _primary_context(ordinal)
        self._context_address = int(self._context)
        self._lock = threading.Lock()
        self._is_captured = False
        self._addresses: Any = (ctypes.c_uint64 * len(plan.buffers))()
        self._tensor_maps: list[_TensorMap] = []
        self._storage: list[object] = []  # What the launches point at.
        with self.context(), _despite_capture():
            if not checked(cu.cuStreamIsCapturing(stream)):
                _unload_retired()
            modules = {digest: self._load(plan, digest) for digest in plan.binaries}
            self._launches = [self._prepare(plan, each, modules[each["binary"]]) for each in plan.launches]

    def context(self) -> Any:
        """Makes the GPU's primary context current for a `with` block."""
        return _current(self._context)

    def launch(self, addresses: list[int], stream: int) -> None:
        """Queues the plan on the stream. `addresses` are in the order of its buffers."""
        if int(cu.cuCtxGetCurrent()[1] or 0) != self._context_address:
            with self.context():
                self.launch(addresses, stream)
            return
        handle = _stream_handle(stream)
        # The default stream cannot be captured.
        if stream and not self._is_captured and cu.cuStreamIsCapturing(handle)[1]:
            self._is_captured = True
            _captured.append(self)
        with self._lock:
            self._addresses[:] = addresses
            for tensor_map in self._tensor_maps:
                tensor_map.point_at(addresses[tensor_map.buffer_index])
            for function, x, y, z, width, height, depth, shared, table in self._launches:
                result = cu.cuLaunchKernel(function, x, y, z, width, height, depth, shared, handle, table, 0)
                if result[0]:
                    checked(result)

    def wait(self, stream: int) -> None:
        with self.context():
            checked(cu.cuStreamSynchronize(stream))

    def _load(self, plan: Plan, digest: str) -> Any:
        key = (self._context_address, digest)
        module = plan.loaded.get(key) or _Module(plan.binaries[digest], self._context)
        plan.loaded[key] = module
        self._storage.append(module)
        return module.handle

    def _prepare(self, plan: Plan, launch: dict[str, Any], module: Any) -> tuple[Any, ...]:
        function = checked(cu.cuModuleGetFunction(module, launch["kernel"].encode()))
        # The limit belongs to the function, which several launches may share.
        shared_bytes = max(
            other["shared_bytes"]
            for other in plan.document["launches"]
            if (other["binary"], other["kernel"]) == (launch["binary"], launch["kernel"])
        )
        if shared_bytes:
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(function, attribute, shared_bytes))
        locations = [self._place(plan, argument) for argument in launch["args"]]
        table = (ctypes.c_void_p * len(locations))(*locations)
        self._storage.append(table)
        return function, *launch["grid"], *launch["block"], launch["shared_bytes"], ctypes.addressof(table)

    def _place(self, plan: Plan, argument: dict[str, Any]) -> int:
        """Where the driver will find this argument's value."""
        ((kind, value),) = argument.items()
        if kind == "buffer":
            return ctypes.addressof(self._addresses) + ctypes.sizeof(ctypes.c_uint64) * plan.index_of(value)
        if kind == "tensor_map":
            self._tensor_maps.append(_TensorMap(value, plan.index_of(value["buffer"])))
            return self._tensor_maps[-1].location
        scalar = ctypes.create_string_buffer(scalar_bytes(kind, value))
        self._storage.append(scalar)
        return ctypes.addressof(scalar)
