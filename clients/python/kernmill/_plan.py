"""A plan with its code, in the form that the launchers read."""

import ctypes
import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kernmill._connection import Connection
from kernmill._errors import ArgumentError
from kernmill._sizes import Sizes, evaluate

Array = Any  # Of NumPy, PyTorch, CuPy or any library that speaks DLPack.

ALIGNMENT = 16  # Of a buffer's first byte, unless it says less.

_STRUCT_CODES = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}

# Where NumPy, with ml_dtypes, and PyTorch have another name than the daemon's.
LIBRARY_DTYPES = {"float8_e4m3": "float8_e4m3fn"}

Strides = tuple[float, ...] | None  # In elements. None means dense and row-major.


def element_strides(array: Array) -> Strides:
    """Those of a NumPy or CuPy array, which counts bytes, or of a PyTorch tensor."""
    if hasattr(array, "stride"):
        return tuple(array.stride())
    return tuple(stride / array.itemsize for stride in array.strides)


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class Buffer:
    name: str
    role: str
    dtype: str  # As the array libraries name it.
    shape: tuple[int, ...]
    size: int  # In bytes, from its first element to its last.
    strides: tuple[int, ...] | None = None
    alignment: int = ALIGNMENT

    @staticmethod
    def at(entry: dict[str, Any], sizes: Sizes) -> "Buffer":
        return Buffer(
            entry["name"],
            entry["role"],
            LIBRARY_DTYPES.get(entry["dtype"], entry["dtype"]),
            tuple(evaluate(entry["shape"], sizes)),
            evaluate(entry["bytes"], sizes),
            tuple(evaluate(entry["strides"], sizes)) if "strides" in entry else None,
            entry.get("alignment", ALIGNMENT),
        )

    def has_strides(self, strides: Strides) -> bool:
        """Whether those put each element in its place. No step is taken along an axis of size 1."""
        dense = _row_major(self.shape)
        axes = zip(self.shape, strides or dense, self.strides or dense, strict=True)
        return 0 in self.shape or all(size == 1 or given == own for size, given, own in axes)

    def check(self, dtype: str, shape: tuple[int, ...], strides: Strides) -> None:
        if dtype != self.dtype:
            raise ArgumentError(f"`{self.name}` is {dtype}, but the kernel takes {self.dtype}")
        if shape != self.shape:
            raise ArgumentError(
                f"`{self.name}` has shape {list(shape)}, but the kernel takes {list(self.shape)}"
            )
        if self.has_strides(strides):
            return
        if self.strides is None:
            raise ArgumentError(f"`{self.name}` is not dense and row-major; pass a contiguous copy")
        found = ", ".join(f"{stride:.15g}" for stride in strides or _row_major(shape))
        raise ArgumentError(f"`{self.name}` has strides [{found}], but the kernel takes {list(self.strides)}")


def _argument_at(argument: dict[str, Any], sizes: Sizes) -> dict[str, Any]:
    ((kind, value),) = argument.items()
    if kind == "tensor_map":
        return {kind: value | {key: evaluate(value[key], sizes) for key in ("global_dim", "global_strides")}}
    return {kind: evaluate(value, sizes)} if "int" in kind else argument


@dataclass(frozen=True)
class Plan:
    """If the document has ranges, the buffers and the launches are those at `sizes`."""

    document: dict[str, Any]
    binaries: dict[str, bytes]
    sizes: Sizes
    loaded: dict[object, Any]  # The launchers' loaded code, which serves all sizes.

    @staticmethod
    def fetch(document: dict[str, Any], connection: Connection) -> "Plan":
        """Gets all the code now, so that the plan outlives the daemon."""
        digests = {launch["binary"] for launch in document["launches"]}
        largest = {name: bounds["max"] for name, bounds in document.get("ranges", {}).items()}
        return Plan(document, {digest: connection.binary(digest) for digest in digests}, largest, {})

    def at(self, sizes: Sizes) -> "Plan":
        return replace(self, sizes=sizes)

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(Buffer.at(entry, self.sizes) for entry in self.document["buffers"])

    @cached_property
    def launches(self) -> list[dict[str, Any]]:
        """Without those of an empty grid, which drivers refuse."""
        return [
            launch | {"grid": grid, "args": [_argument_at(each, self.sizes) for each in launch["args"]]}
            for launch in self.document["launches"]
            if all(grid := evaluate(launch["grid"], self.sizes))
        ]

    def index_of(self, name: str) -> int:
        return [buffer.name for buffer in self.buffers].index(name)


def scalar_bytes(dtype: str, value: float | str) -> bytes:
    """A scalar argument as the kernel reads it. JSON has no infinity or NaN, so those come as strings."""
    if dtype == "bfloat16":
        bits = ctypes.c_uint32.from_buffer_copy(ctypes.c_float(float(value))).value
        return struct.pack("=H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return struct.pack("=" + _STRUCT_CODES[dtype], float(value) if dtype.startswith("float") else value)
