"""Reads the description of an array from its DLPack capsule."""

import ctypes
from dataclasses import dataclass

from kernmill._plan import Array, Strides

# kDLCUDA and kDLCUDAManaged
CUDA_DEVICE_TYPES = (2, 13)
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPES_OF_ONE_WIDTH = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _DLTensor(ctypes.Structure):
    """The first member of the DLManagedTensor in a capsule."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, slots=True)
class View:
    address: int  # Valid while the array lives.
    dtype: str
    shape: tuple[int, ...]
    strides: Strides


def view_of(array: Array, stream: int | None) -> View:
    """The array's library makes its pending work on the array finish before later work on `stream`."""
    # The capsule is not marked as consumed, so it frees its own description when it goes.
    capsule = array.__dlpack__(stream=stream)
    tensor = _open_capsule(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    family = _TYPE_FAMILIES.get(tensor.code, "unknown")
    return View(
        address=(tensor.data or 0) + tensor.byte_offset,
        dtype=_TYPES_OF_ONE_WIDTH.get(tensor.code, f"{family}{tensor.bits}"),
        shape=shape,
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
    )
