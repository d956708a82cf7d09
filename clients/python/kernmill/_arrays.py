"""CUDA arrays of other libraries as a plan's buffers: their addresses, their stream, and new ones."""

import sys
from typing import Protocol

from kernmill._dlpack import CUDA_DEVICE_TYPES, view_of
from kernmill._errors import ArgumentError
from kernmill._plan import Array, Buffer

_LEGACY_STREAM = 1  # The default stream, as both DLPack and the driver number it.


def cuda_ordinal(array: Array) -> int | None:
    """The GPU that holds the array, or None if it is not a CUDA array."""
    if _is_tensor(array):
        return int(array.get_device()) if array.is_cuda else None
    if not hasattr(array, "__dlpack_device__"):
        return None
    kind, ordinal = array.__dlpack_device__()
    return int(ordinal) if kind in CUDA_DEVICE_TYPES else None


def _is_tensor(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _check_device(buffer: Buffer, array: Array, ordinal: int) -> None:
    found = cuda_ordinal(array)
    if found != ordinal:
        place = "not on a GPU" if found is None else f"on cuda:{found}"
        raise ArgumentError(f"`{buffer.name}` is {place}, but the first array is on cuda:{ordinal}")


class ArrayLibrary(Protocol):
    """One library's arrays, for one plan on one GPU."""

    # Whether the library's later work, and its reuse of memory, wait for what is on stream().
    is_stream_ordered: bool

    def stream(self) -> int: ...

    def addresses(self, arrays: list[Array], like: Array, stream: int) -> list[int]:
        """Checks the arrays, and puts new ones that resemble `like` in place of each None."""


class TorchArrays:
    """PyTorch's __dlpack__ costs more than a launch does, so its tensors are read directly."""

    is_stream_ordered = True

    def __init__(self, buffers: tuple[Buffer, ...], ordinal: int) -> None:
        self._torch = sys.modules["torch"]
        self._ordinal = ordinal
        self._device = self._torch.device("cuda", ordinal)
        self._expected = [(buffer, buffer.shape, getattr(self._torch, buffer.dtype)) for buffer in buffers]
        self._raw_stream = getattr(self._torch._C, "_cuda_getCurrentRawStream", self._public_stream)

    def _public_stream(self, ordinal: int) -> int:
        return int(self._torch.cuda.current_stream(ordinal).cuda_stream)

    def stream(self) -> int:
        return self._raw_stream(self._ordinal)

    def addresses(self, arrays: list[Array], like: Array, stream: int) -> list[int]:
        tensor_type, ordinal = self._torch.Tensor, self._ordinal
        for index, (buffer, shape, dtype) in enumerate(self._expected):
            tensor = arrays[index]
            if tensor is None and buffer.strides:
                arrays[index] = self._torch.empty_strided(
                    shape, buffer.strides, dtype=dtype, device=self._device
                )
            elif tensor is None:
                # PyTorch parses separate sizes a microsecond faster than a tuple.
                arrays[index] = self._torch.empty(*shape or [()], dtype=dtype, device=self._device)
            elif not (
                isinstance(tensor, tensor_type)
                and tensor.dtype is dtype
                and tensor.shape == shape
                and tensor.get_device() == ordinal
                and (buffer.has_strides(tensor.stride()) if buffer.strides else tensor.is_contiguous())
            ):
                self._refuse(buffer, tensor)
        return [tensor.data_ptr() for tensor in arrays]

    def _refuse(self, buffer: Buffer, tensor: Array) -> None:
        _check_device(buffer, tensor, self._ordinal)
        if not _is_tensor(tensor):
            raise ArgumentError(f"`{buffer.name}` is not a PyTorch tensor, but the first array is one")
        dtype = str(tensor.dtype).removeprefix("torch.")
        buffer.check(dtype, tuple(tensor.shape), tensor.stride())


class DLPackArrays:
    """Arrays of any library that follows the array API standard, such as JAX."""

    is_stream_ordered = False

    def __init__(self, buffers: tuple[Buffer, ...], ordinal: int) -> None:
        self._buffers = buffers
        self._ordinal = ordinal

    def stream(self) -> int:
        return _LEGACY_STREAM

    def addresses(self, arrays: list[Array], like: Array, stream: int) -> list[int]:
        found = []
        for index, buffer in enumerate(self._buffers):
            if arrays[index] is None:
                arrays[index] = self._allocate(buffer, like)
            _check_device(buffer, arrays[index], self._ordinal)
            view = view_of(arrays[index], stream or _LEGACY_STREAM)
            buffer.check(view.dtype, view.shape, view.strides)
            found.append(view.address)
        return found

    def _allocate(self, buffer: Buffer, like: Array) -> Array:
        if not hasattr(like, "__array_namespace__"):
            raise ArgumentError(
                f"cannot make `{buffer.name}`: a {type(like).__name__} has no __array_namespace__"
            )
        if buffer.strides:
            raise ArgumentError(
                f"cannot make `{buffer.name}`: a {type(like).__name__} cannot be given strides"
            )
        library = like.__array_namespace__()
        return library.empty(buffer.shape, dtype=getattr(library, buffer.dtype), device=like.device)


class CupyArrays(DLPackArrays):
    is_stream_ordered = True

    def stream(self) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(self._ordinal).ptr)

    def _allocate(self, buffer: Buffer, like: Array) -> Array:
        cupy = sys.modules["cupy"]
        with like.device:
            if not buffer.strides:
                return cupy.empty(buffer.shape, buffer.dtype)
            strides = [stride * cupy.dtype(buffer.dtype).itemsize for stride in buffer.strides]
            return cupy.ndarray(buffer.shape, buffer.dtype, cupy.cuda.alloc(buffer.size), strides)


def library_of(array: Array, buffers: tuple[Buffer, ...], ordinal: int) -> ArrayLibrary:
    if _is_tensor(array):
        return TorchArrays(buffers, ordinal)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        return CupyArrays(buffers, ordinal)
    return DLPackArrays(buffers, ordinal)
