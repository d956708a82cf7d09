"""NumPy arrays as a plan's buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernmill._errors import ArgumentError, DeviceError
from kernmill._plan import Array, Buffer, element_strides


def _dtype_of(buffer: Buffer) -> Array:
    if buffer.dtype in np.sctypeDict:
        return np.dtype(buffer.dtype)
    try:
        return np.dtype(getattr(import_module("ml_dtypes"), buffer.dtype))
    except ImportError as missing:
        raise DeviceError(f"{missing}: NumPy has {buffer.dtype} only with `pip install ml_dtypes`") from None


def _new_view(buffer: Buffer) -> Array:
    """An array with the buffer's strides, whose gaps are zeros."""
    dtype = _dtype_of(buffer)
    if buffer.strides is None:
        return np.empty(buffer.shape, dtype)
    strides = [stride * dtype.itemsize for stride in buffer.strides]
    return np.ndarray(buffer.shape, dtype, np.zeros(buffer.size, np.uint8), strides=strides)


def _span(buffer: Buffer, array: Array) -> Array:
    """The bytes from its first element to its last. The buffer protocol accepts them even for bfloat16."""
    first = array[(*[slice(1)] * array.ndim, ...)].reshape(-1).view(np.uint8)
    return as_strided(first, (buffer.size,), (1,))


def _as_input(buffer: Buffer, array: Array) -> Array:
    # It is copied to the device anyway, so any order of axes or of bytes will do.
    buffer.check(array.dtype.name, array.shape, buffer.strides)
    if array.dtype.isnative and buffer.has_strides(element_strides(array)):
        return array
    copy = _new_view(buffer)
    copy[...] = array
    if buffer.strides is not None and copy.tobytes() != array.astype(copy.dtype).tobytes():
        raise ArgumentError(
            f"`{buffer.name}` has elements that differ, but the kernel's strides {list(buffer.strides)} "
            "put them in one place"
        )
    return copy


def _staged(buffer: Buffer, array: Array) -> Array:
    """The array, or a stand-in for it, whose whole span may be copied."""
    if not isinstance(array, np.ndarray):
        kind = f"{type(array).__module__}.{type(array).__name__}"
        raise ArgumentError(f"`{buffer.name}` is a {kind}, where a NumPy array is needed")
    if buffer.role == "input":
        return _as_input(buffer, array)
    buffer.check(str(array.dtype), array.shape, element_strides(array))
    if not array.flags.writeable:
        raise ArgumentError(f"`{buffer.name}` is read-only, but the kernel writes it")
    # What lies in a result's gaps is the caller's.
    return array if array.nbytes == buffer.size else _new_view(buffer)


@contextmanager
def host_spans(buffers: tuple[Buffer, ...], arrays: list[Array]) -> Iterator[list[Array]]:
    """Checks the arrays and makes the missing outputs, in place. Gives the bytes of each buffer but scratch,
    to copy to the device or from it within the `with` block."""
    staged = []
    for index, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
        if array is None and buffer.role == "output":
            arrays[index] = _new_view(buffer)
        staged.append(arrays[index] if array is None else _staged(buffer, array))
    yield [None if each is None else _span(b, each) for b, each in zip(buffers, staged, strict=True)]
    for buffer, array, each in zip(buffers, arrays, staged, strict=True):
        if buffer.role == "output" and each is not array:
            array[...] = each
