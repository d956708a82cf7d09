"""Reductions, scans, softmax and the norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import translates
from kernmill.torch._nodes import Example, UnsupportedError
from kernmill.torch._sizes import Size, is_same
from kernmill.torch._values import Value, axis_of, dtype_of, elementwise, operation, reshape

Dims = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """None, or an empty list, means all."""
    chosen = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({axis_of(dim, x.rank) for dim in chosen}) if x.rank else []


def _reduce(reduction: str, out: Example, x: Value, dims: Dims = None, *_: Any, **__: Any) -> Value:
    """PyTorch converts the terms to the result's dtype first."""
    dtype = dtype_of(out)
    is_exact = dtype in (x.dtype, "float32") or (dtype == "int64" and not x.is_float)
    return _reduced(reduction, out, x, _axes(x, dims), "x" if is_exact else f"{dtype}(x)")


def _reduced(reduction: str, out: Example, x: Value, axes: list[int], expr: str) -> Value:
    return values.reduce(reduction, axes, dtype_of(out), expr, keepdims=out.dim() == x.rank, x=x)


translates("sum")(partial(_reduce, "sum"))
translates("mean")(partial(_reduce, "mean"))
translates("amax max.default")(partial(_reduce, "max"))
translates("amin min.default")(partial(_reduce, "min"))


@translates("any")
def _any(out: Example, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dims == [] else _axes(x, dims)
    count = values.reduce("sum", axes, "int64", "x != 0", keepdims=keepdim, x=x)
    return elementwise("count > 0", dtype_of(out), count=count)


@translates("all")
def _all(out: Example, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dims == [] else _axes(x, dims)
    count = values.reduce("sum", axes, "int64", "x == 0", keepdims=keepdim, x=x)
    return elementwise("count == 0", dtype_of(out), count=count)


def _position(op: str, out: Example, x: Value, dim: int | None, keepdim: bool) -> Value:
    if x.rank == 0:
        return values.fill((), 0, "int64")
    if dim is None:
        return reshape(operation(op, {"x": x}, "int64", ()), out.shape)
    return operation(op, {"x": x}, "int64", out.shape, axis=axis_of(dim, x.rank), keepdims=keepdim)


def _extreme(kind: str, out: Sequence[Example], x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return _reduce(kind, out[0], x, dim), _position(f"arg{kind}", out[1], x, dim, keepdim)


for _kind in ("max", "min"):
    translates(f"arg{_kind}")(partial(_position, f"arg{_kind}"))
    translates(f"{_kind}.dim")(partial(_extreme, _kind))


@translates("cumsum.default")
def _cumsum(out: Example, x: Value, dim: int, **_: Any) -> Value:
    x = values.cast(x, dtype_of(out))
    return operation("cumsum", {"x": x}, x.dtype, x.shape, axis=axis_of(dim, x.rank)) if x.rank else x


def _softmax(log: bool, out: Example, x: Value, dim: int, half_to_float: bool) -> Value:
    x = x if x.rank else reshape(x, [1])
    result = operation("softmax", {"x": x}, dtype_of(out), x.shape, axis=axis_of(dim, x.rank), log=log)
    return reshape(result, out.shape)


translates("_softmax")(partial(_softmax, False))
translates("_log_softmax")(partial(_softmax, True))


def _statistics(norm: Value, shape: Sequence[Size]) -> tuple[Value, Value]:
    return norm.other_result("mean", "float32", shape), norm.other_result("variance", "float32", shape)


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    """The mean and the uncorrected variance, which a norm finds in one pass."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    if not axes:
        return x, elementwise("x - x", "float32", x=x)
    if len(kept) == 1 and kept[0] > 0:
        return _statistics(operation("batch_norm", {"x": x}, x.dtype, x.shape, axis=kept[0]), shape)
    rows = values.transpose(x, kept + axes)
    return _statistics(operation("layer_norm", {"x": rows}, x.dtype, rows.shape, axis=len(kept)), shape)


@translates("var_mean.correction")
def _var_mean(out: Sequence[Example], x: Value, dims: Dims, correction: Any, **_: Any) -> tuple[Value, Value]:
    axes = _axes(x, dims)
    mean, variance = _moments(x, axes)
    if correction != 0:
        count = math.prod(x.shape[axis] for axis in axes)
        lost = 1 if correction is None else correction
        variance = elementwise("v * n / max(n - lost, 0)", "float32", v=variance, n=count, lost=lost)
    return reshape(variance, out[0].shape), reshape(mean, out[1].shape)


@translates("var.correction")
def _var(out: Example, x: Value, dims: Dims, correction: Any, **_: Any) -> Value:
    return _var_mean((out, out), x, dims, correction)[0]


def _with_statistics(out: Sequence[Example], norm: Value, shape: Sequence[Size], eps: float) -> list[Value]:
    mean, variance = _statistics(norm, shape)
    scale = elementwise("rsqrt(v + eps)", dtype_of(out[2]), v=variance, eps=eps)
    return [norm, reshape(mean, out[1].shape), reshape(scale, out[2].shape)]


@translates("native_layer_norm")
def _layer_norm(
    out: Sequence[Example], x: Value, shape: Sequence[Size], scale: Value, bias: Value, eps: float
) -> list[Value]:
    axis, inputs = x.rank - len(shape), {"x": x, "scale": scale, "bias": bias}
    norm = operation("layer_norm", inputs, dtype_of(out[0]), x.shape, axis=axis, epsilon=eps)
    return _with_statistics(out, norm, x.shape[:axis], eps)


@translates("native_group_norm")
def _group_norm(out: Sequence[Example], x: Value, scale: Value, bias: Value, *rest: Any) -> list[Value]:
    *_, groups, eps = rest
    inputs = {"x": x, "scale": scale, "bias": bias}
    norm = operation("group_norm", inputs, dtype_of(out[0]), x.shape, groups=int(groups), epsilon=eps)
    return _with_statistics(out, norm, (x.shape[0], groups), eps)


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(out: Sequence[Example], x: Value, *rest: Any) -> list[Value]:
    """With running statistics. Its further results are empty on a CPU, and restate them on a GPU."""
    scale, bias, mean, variance, _, eps = rest
    if mean is None or variance is None:
        raise UnsupportedError("it lacks running statistics")
    inputs = {"x": x, "scale": scale, "bias": bias, "running_mean": mean, "running_var": variance}
    norm = operation("batch_norm", inputs, dtype_of(out[0]), x.shape, epsilon=eps)
    if is_same(out[1].numel(), 0):
        return [norm, *(values.fill(each.shape, 0, dtype_of(each)) for each in out[1:])]
    return [norm, mean, elementwise("rsqrt(v + eps)", "float32", v=variance, eps=eps)]


@translates("native_batch_norm_backward.default")
def _batch_norm_backward(_: Sequence[Example], dy: Value, x: Value, *rest: Any) -> list[Value]:
    """Traced as its thirty parts, it would take most of a convolutional network's first call."""
    scale, running_mean, running_var, mean, rstd, is_training, eps = rest[:-1]
    if not is_training:
        mean, rstd = running_mean, elementwise("rsqrt(v + eps)", "float32", v=running_var, eps=eps)
    axes = [axis for axis in range(x.rank) if axis != 1]
    count, channels = math.prod(x.shape[axis] for axis in axes), (x.shape[1], *[1] * (x.rank - 2))

    def by_channel(expr: str, **operands: Any) -> Value:
        return reshape(elementwise(expr, "float32", **operands), channels)

    dy = values.cast(dy, "float32")
    centred = elementwise("x - m", "float32", x=x, m=reshape(mean, channels))
    dbias = values.reduce("sum", axes, "float32", x=dy)
    dot = values.reduce("sum", axes, "float32", "dy * c", dy=dy, c=centred)
    gain = by_channel("r" if scale is None else "r * s", r=rstd, s=scale)
    if is_training:
        slope = by_channel("dot / n * (r * r)", dot=dot, n=count, r=rstd)
        offset = by_channel("total / n", total=dbias, n=count)
        dy = elementwise("dy - c * a - b", "float32", dy=dy, c=centred, a=slope, b=offset)
    return [
        elementwise("dy * g", "float32", dy=dy, g=gain),
        elementwise("dot * r", "float32", dot=dot, r=rstd),
        dbias,
    ]
