"""Operators that read or write at places that a tensor gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import translates
from kernmill.torch._nodes import Example, UnsupportedError, is_overwritten
from kernmill.torch._sizes import Shape, Size, is_same
from kernmill.torch._values import Operand, Value, axis_of, elementwise, operation, reshape, take, transpose

Indices = Sequence[Value | None]


def _with_an_axis(x: Value) -> Value:
    return x if x.rank else reshape(x, [1])


def _sums(shape: Sequence[Size], index: Value, terms: Value, axis: int, skipped: int | None = None) -> Value:
    """The gradient of `take`."""
    inputs = {"w": values.fill(shape, 0, terms.dtype), "index": index, "dy": terms}
    return operation("embedding_grad", inputs, terms.dtype, shape, axis=axis, padding_idx=skipped)


@translates("embedding")
def _embedding(out: Example, w: Value, index: Value, *_: Any) -> Value:
    return take(w, index, 0)


@translates("embedding_dense_backward")
def _embedding_backward(out: Example, dy: Value, index: Value, _: Size, padding: int, scales: bool) -> Value:
    if scales:
        raise UnsupportedError("it scales gradients by their frequency")
    return _sums(out.shape, index, dy, 0, int(padding) if padding >= 0 else None)


@translates("index_select.default")
def _index_select(out: Example, x: Value, dim: int, index: Value) -> Value:
    return reshape(take(_with_an_axis(x), _with_an_axis(index), axis_of(dim, x.rank)), out.shape)


@translates("gather.default")
def _gather(out: Example, x: Value, dim: int, index: Value, **_: Any) -> Value:
    inputs = {"x": _with_an_axis(x), "index": _with_an_axis(index)}
    return reshape(
        operation("gather", inputs, x.dtype, inputs["index"].shape, axis=axis_of(dim, x.rank)), out.shape
    )


def _scatter(op: str, x: Value, dim: int, index: Value, source: Operand) -> Value:
    if is_same(math.prod(index.shape), 0):
        return x
    source = source if isinstance(source, Value) else values.fill(index.shape, source, x.dtype)
    inputs = {"x": _with_an_axis(x), "index": _with_an_axis(index), "src": _with_an_axis(source)}
    return reshape(operation(op, inputs, x.dtype, inputs["x"].shape, axis=axis_of(dim, x.rank)), x.shape)


translates("scatter.src scatter.value")(lambda out, *arguments: _scatter("scatter", *arguments))
translates("scatter_add.default")(lambda out, *arguments: _scatter("scatter_add", *arguments))


@dataclass
class _Flattened:
    """Advanced indexing as one index along one axis. That axis lies where the result has the index's axes."""

    x: Value
    index: Value
    axis: int
    order: list[int]  # How the axes were permuted before they were merged,
    unmerged: Shape  # and the shape that this gave.

    @classmethod
    def of(cls, x: Value, indices: Indices) -> "_Flattened":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in ("bool", "uint8") for index in given.values()):
            raise UnsupportedError("it indexes with a mask")
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        order = others[:first] + axes + others[first:]
        index = given[axes[0]]
        for count, axis in enumerate(axes[1:], 1):
            # A negative index counts from the end, and one that is out of range must stay so.
            expr = "where(j >= -n && j < n, where(i < 0, i + m, i) * n + where(j < 0, j + n, j), m * n)"
            expr = f"where(i >= -m, {expr}, m * n)"
            merged = math.prod(x.shape[each] for each in axes[:count])
            index = elementwise(expr, "int64", i=index, j=given[axis], m=merged, n=x.shape[axis])
        moved, end = transpose(x, order), first + len(axes)
        shape = (*moved.shape[:first], math.prod(moved.shape[first:end]), *moved.shape[end:])
        return cls(reshape(moved, shape), index, first, order, moved.shape)

    def restored(self, flat: Value) -> Value:
        return transpose(reshape(flat, self.unmerged), [self.order.index(i) for i in range(len(self.order))])


@translates("index.Tensor _unsafe_index.Tensor")
def _index(out: Example, x: Value, indices: Indices) -> Value:
    flat = _Flattened.of(x, indices)
    return take(flat.x, flat.index, flat.axis)


def _masked_put(x: Value, indices: Indices, new: Value, accumulate: bool) -> Value | None:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype != "bool" or not is_same(math.prod(new.shape), 1):
        return None
    [(axis, mask)] = given
    mask = reshape(mask, (*mask.shape, *[1] * (x.rank - axis - mask.rank)))
    expr = "where(mask, x + new, x)" if accumulate else "where(mask, new, x)"
    return elementwise(expr, x.dtype, x=x, mask=mask, new=reshape(new, ()))


@translates("index_put.default _unsafe_index_put")
def _index_put(out: Example, x: Value, indices: Indices, new: Value, accumulate: bool) -> Value:
    if masked := _masked_put(x, indices, new, accumulate):
        return masked
    flat = _Flattened.of(x, indices)
    x, axis, count = flat.x, flat.axis, math.prod(flat.index.shape)
    if is_same(count, 0):
        return flat.restored(x)
    shape = (*x.shape[:axis], *flat.index.shape, *x.shape[axis + 1 :])
    new = values.broadcast(reshape(new, new.shape[max(new.rank - len(shape), 0) :]), shape)
    new, index = reshape(new, values.with_size(x.shape, axis, count)), reshape(flat.index, [count])
    if flat.x.node and is_overwritten(flat.x.node):
        # The daemon can then touch only what the indices name.
        along = reshape(index, (count, *[1] * (x.rank - axis - 1)))
        return _scatter(
            "scatter_add" if accumulate else "scatter", x, axis, values.broadcast(along, new.shape), new
        )
    if accumulate:
        return flat.restored(elementwise("x + sums", x.dtype, x=x, sums=_sums(x.shape, index, new, axis)))
    size = x.shape[axis]
    if is_same(count, 1):
        expr = f"where(index({axis}) == where(at < 0, at + size, at), new, x)"
        return flat.restored(elementwise(expr, x.dtype, x=x, new=new, at=reshape(index, ()), size=size))
    # Only the positions are scattered, so that whole rows then move by a gather.
    sources = _scatter("scatter", values.fill([size], -1, "int64"), 0, index, values.positions(count))
    is_hit = reshape(sources, (size, *[1] * (x.rank - axis - 1)))
    return flat.restored(
        elementwise("where(i >= 0, new, x)", x.dtype, x=x, new=take(new, sources, axis), i=is_hit)
    )
