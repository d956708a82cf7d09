"""Dtypes, sizes and strides. In arrays, every float is a float64 and every integer an int64."""

import ast
import operator
from dataclasses import dataclass
from functools import cache

import numpy as np

FLOATS = ["float32", "float16", "bfloat16", "float8_e4m3", "float8_e5m2"]
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
# The bits of the whole and of the exponent.
SMALL_FLOATS = {"float16": (16, 5), "bfloat16": (16, 8), "float8_e4m3": (8, 4), "float8_e5m2": (8, 5)}


def raw_type(dtype):
    return np.dtype(
        f"uint{SMALL_FLOATS[dtype][0]}" if dtype in SMALL_FLOATS else dtype.replace("bool", "uint8")
    )


@cache
def magnitudes(dtype):
    """The finite values of the codes from 0 up, and then the value that stands for an infinity, if any."""
    bits, exponent_bits = SMALL_FLOATS[dtype]
    steps = 2 ** (bits - 1 - exponent_bits)
    count = 2 ** (bits - 1) - (1 if dtype == "float8_e4m3" else steps - 1)
    exponent, fraction = np.divmod(np.arange(count), steps)
    bias = 2 ** (exponent_bits - 1) - 1
    return np.ldexp(fraction / steps + (exponent > 0), np.maximum(exponent, 1) - bias)


def decode(raw, dtype):
    if dtype not in SMALL_FLOATS:
        return raw.astype({"float32": np.float64, "bool": bool}.get(dtype, np.int64))
    table = magnitudes(dtype) if dtype == "float8_e4m3" else np.append(magnitudes(dtype)[:-1], np.inf)
    sign, code = np.divmod(raw.astype(np.int64), 2 ** (SMALL_FLOATS[dtype][0] - 1))
    return np.append(table, np.nan)[np.minimum(code, len(table))] * (1 - 2 * sign)


def encode_small_float(values, dtype):
    table, sign_bit = magnitudes(dtype), 2 ** (SMALL_FLOATS[dtype][0] - 1)
    size = np.minimum(np.abs(np.nan_to_num(values)), table[-1])
    above = np.searchsorted(table, size)
    middle = (table[above] + table[np.maximum(above - 1, 0)]) / 2
    code = above - ((size < middle) | ((size == middle) & (above % 2 == 1)))
    return np.where(np.isnan(values), sign_bit - 1, code + sign_bit * np.signbit(values))


def truncate(values, dtype):
    """Saturates, and gives 0 for a NaN."""
    limits = np.iinfo(dtype)
    whole = np.clip(np.nan_to_num(values), limits.min, np.nextafter(limits.max + 1.0, 0)).astype(np.int64)
    return np.where(values >= limits.max, limits.max, whole)


def encode(values, dtype):
    values = np.asarray(values)
    if dtype == "bool":
        values = values != 0
    elif dtype in SMALL_FLOATS:
        values = encode_small_float(values.astype(np.float32).astype(np.float64), dtype)
    elif dtype in INTEGERS and values.dtype.kind == "f":
        values = truncate(values, dtype)
    return np.asarray(values).astype(raw_type(dtype))


def convert(values, dtype):
    return np.asarray(decode(encode(values, dtype), dtype))


SIZE_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "ceil_div": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}


def size_at(size, sizes):
    """A number, or the value of an integer expression over the named sizes."""

    def value(node):
        match node:
            case ast.Name(name):
                return sizes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right):
                return SIZE_OPERATIONS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments):
                return SIZE_OPERATIONS[name](*map(value, arguments))
        return node.value

    return value(ast.parse(size, mode="eval").body) if isinstance(size, str) else size


def sizes_at(items, sizes):
    return [sizes_at(item, sizes) if isinstance(item, list) else size_at(item, sizes) for item in items]


@dataclass
class Tensor:
    dtype: str
    shape: list
    strides: list
    alignment: int

    @classmethod
    def described(cls, members, dtype, sizes, shape=None):
        """From a workload's input, or from a result's members and its shape."""
        members = {"shape": members} if isinstance(members, list) else members
        shape = sizes_at(members["shape"], sizes) if shape is None else list(shape)
        dense = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        strides = sizes_at(members.get("strides", dense), sizes)
        return cls(members.get("dtype", dtype), shape, strides, members.get("alignment", 16))

    @property
    def bytes(self):
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (last + 1) * raw_type(self.dtype).itemsize

    def elements(self, buffer):
        """A view of the raw elements in an array of bytes."""
        kind = raw_type(self.dtype)
        steps = [stride * kind.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(buffer.view(kind), self.shape, steps)
