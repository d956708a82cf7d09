"""Views, and operators that only move elements."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import translates
from kernmill.torch._nodes import Example, UnsupportedError, example_of
from kernmill.torch._sizes import Size, is_same, memory_order
from kernmill.torch._values import Value, axis_of, reshape, sliced, with_size


@translates("alias detach clone lift_fresh_copy")
def _same(out: Example, x: Value, **_: Any) -> Value:
    return x


@translates("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
def _reshape(out: Example, x: Value, *_: Any) -> Value:
    return reshape(x, out.shape)


@translates("expand")
def _expand(out: Example, x: Value, *_: Any, **__: Any) -> Value:
    return values.broadcast(x, out.shape)


@translates("permute")
def _permute(out: Example, x: Value, axes: Sequence[int]) -> Value:
    return values.transpose(x, [axis_of(axis, x.rank) for axis in axes])


@translates("t transpose.int")
def _transpose(out: Example, x: Value, first: int = 0, second: int = -1) -> Value:
    a, b = axis_of(first, x.rank), axis_of(second, x.rank)
    return values.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


def _relaid(x: Value, strides: Sequence[Size], shape: Sequence[Size], new_strides: Sequence[Size]) -> Value:
    """Reads the memory that x would fill as a tensor of another shape, which must fill it too."""
    old, new = memory_order(x.shape, strides), memory_order(shape, new_strides)
    if old is None or new is None or not is_same(math.prod(x.shape), math.prod(shape)):
        raise UnsupportedError("it does not cover its operand's memory exactly")
    old, new = (
        [axis for axis in order if not is_same(sizes[axis], 1)]
        for order, sizes in ((old, x.shape), (new, shape))
    )
    x = values.transpose(
        reshape(x, [x.shape[axis] for axis in sorted(old)]), [sorted(old).index(axis) for axis in old]
    )
    x = values.transpose(reshape(x, [shape[axis] for axis in new]), [new.index(axis) for axis in sorted(new)])
    return reshape(x, shape)


def _check_offset(x: Value, offset: Size | None) -> Example:
    example = example_of(x.node)
    if offset is not None and not is_same(offset, example.storage_offset()):
        raise UnsupportedError("it reads its operand's memory from another offset")
    return example


@translates("as_strided")
def _as_strided(out: Example, x: Value, shape: Any, strides: Any, offset: Size | None) -> Value:
    """As a global average pool ends with, to keep its channels last."""
    return _relaid(x, _check_offset(x, offset).stride(), shape, strides)


@translates("as_strided_scatter")
def _as_strided_scatter(
    out: Example, x: Value, source: Value, _: Any, strides: Any, offset: Size | None
) -> Value:
    return _relaid(source, strides, x.shape, _check_offset(x, offset).stride())


def _position(index: Size | None, size: Size) -> Size:
    """Where a slice that is not empty starts."""
    if index is None or index >= 0:
        return 0 if index is None else index
    return index + size if index + size >= 0 else 0


@translates("slice.Tensor")
def _slice(out: Example, x: Value, dim: int, start: Size, end: Size, step: int) -> Value:
    axis = axis_of(dim, x.rank)
    return sliced(x, axis, _position(start, x.shape[axis]), out.shape[axis], int(step))


@translates("select.int")
def _select(out: Example, x: Value, dim: int, index: Size) -> Value:
    axis = axis_of(dim, x.rank)
    return reshape(sliced(x, axis, _position(index, x.shape[axis]), 1), out.shape)


@translates("split.Tensor split_with_sizes")
def _split(out: Sequence[Example], x: Value, _: Any, dim: int) -> list[Value]:
    axis = axis_of(dim, x.rank)
    counts = [piece.shape[axis] for piece in out]
    return [sliced(x, axis, *part) for part in zip(accumulate(counts, initial=0), counts, strict=False)]


@translates("unbind.int")
def _unbind(out: Sequence[Example], x: Value, dim: int) -> list[Value]:
    return [_select(piece, x, dim, index) for index, piece in enumerate(out)]


@translates("cat")
def _cat(out: Example, pieces: Sequence[Value], dim: int) -> Value:
    """An empty vector may stand among pieces of any rank."""
    pieces = [values.cast(x, values.dtype_of(out)) for x in pieces if x.rank == out.dim()]
    return values.concatenate(pieces, axis_of(dim, out.dim()))


@translates("flip")
def _flip(out: Example, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = values.operation("slice", {"x": x}, x.dtype, x.shape, axis=axis_of(dim, x.rank), step=-1)
    return x


@translates("roll")
def _roll(out: Example, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    rolled = x if dims and x.rank else reshape(x, [math.prod(x.shape)])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = axis_of(dim, rolled.rank)
        size = rolled.shape[axis]
        sources = values.elementwise(
            "mod(i - shift, size)", "int64", i=values.positions(size), shift=shift, size=size
        )
        rolled = values.take(rolled, sources, axis)
    return reshape(rolled, x.shape)


@translates("repeat")
def _repeat(out: Example, x: Value, repeats: Sequence[Size]) -> Value:
    source: list[Size] = []
    tiled: list[Size] = []
    for times, size in zip(repeats, (*[1] * (len(repeats) - x.rank), *x.shape), strict=True):
        source += [size] if is_same(times, 1) else [1, size]
        tiled += [size] if is_same(times, 1) else [times, size]
    return reshape(values.broadcast(reshape(x, source), tiled), out.shape)


def _pad(mode: str, out: Example, x: Value, sides: Sequence[Size], value: Any = None) -> Value:
    pads = {x.rank - 1 - i: sides[2 * i : 2 * i + 2] for i in range(len(sides) // 2)}
    if value is not None:
        value = values.number(bool(value) if x.dtype == "bool" else value if x.is_float else int(value))
    return values.pad(x, pads, mode, value)


translates("constant_pad_nd")(partial(_pad, "constant"))
translates("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad, "reflect"))
translates("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad, "replicate"))


def _spread(x: Value, axis: int, start: Size, step: int, size: Size) -> Value:
    """Puts x at every `step`th place from `start` on, among zeros."""
    count = x.shape[axis]
    if is_same(count, 0):
        return values.fill(with_size(x.shape, axis, size), 0, x.dtype)
    if step > 1:
        columns = reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        x = reshape(values.pad(columns, {axis + 1: (0, step - 1)}), with_size(x.shape, axis, count * step))
    return values.pad(x, {axis: (start, size - start - count * step)})


@translates("slice_backward")
def _slice_backward(out: Example, dy: Value, _: Any, dim: int, start: Size, end: Size, step: int) -> Value:
    axis = axis_of(dim, dy.rank)
    return _spread(dy, axis, _position(start, out.shape[axis]), int(step), out.shape[axis])


@translates("select_backward")
def _select_backward(out: Example, dy: Value, _: Any, dim: int, index: Size) -> Value:
    dy = reshape(dy, with_size(out.shape, axis_of(dim, out.dim()), 1))
    return _slice_backward(out, dy, None, dim, index, None, 1)


@translates("slice_scatter")
def _slice_scatter(
    out: Example, x: Value, source: Value, dim: int, start: Size, end: Size, step: int
) -> Value:
    axis, step = axis_of(dim, x.rank), int(step)
    if source.rank != x.rank:
        raise UnsupportedError("its source lacks some axes")
    size, count = x.shape[axis], source.shape[axis]
    if is_same(count, 0) or is_same(count, size):
        return x if is_same(count, 0) else source
    start = _position(start, size)
    inside = f"index({axis}) >= start && index({axis}) < stop"
    if step > 1:
        inside += f" && mod(index({axis}) - start, {step}) == 0"
    operands = {"x": x, "new": _spread(source, axis, start, step, size), "start": start}
    return values.elementwise(f"where({inside}, new, x)", x.dtype, stop=start + count * step, **operands)


@translates("select_scatter")
def _select_scatter(out: Example, x: Value, source: Value, dim: int, index: Size) -> Value:
    axis = axis_of(dim, x.rank)
    operands = {"new": reshape(source, with_size(x.shape, axis, 1)), "at": _position(index, x.shape[axis])}
    return values.elementwise(f"where(index({axis}) == at, new, x)", x.dtype, x=x, **operands)
