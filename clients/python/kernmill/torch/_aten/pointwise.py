"""Operators that work on each element by itself, and those that make tensors out of nothing."""

from functools import partial
from typing import Any

import torch

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import translates
from kernmill.torch._nodes import Example, UnsupportedError
from kernmill.torch._sizes import Size
from kernmill.torch._values import Operand, Value, dtype_of, elementwise

_SAME_NAME = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2
    relu rsqrt sigmoid sign silu sin sinh sqrt tan tanh trunc
"""
_SIGMOID_OF_GELU = "sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))"  # (1 + tanh(u)) / 2

# Over the operator's arguments, which are a, b, c and so on.
_FORMULAS = {
    **{name: f"{name}(a)" for name in _SAME_NAME.split()},
    "sgn": "sign(a)",
    "round.default": "round(a)",
    "neg": "-a",
    "reciprocal": "1 / a",
    "mul": "a * b",
    "div.Tensor div.Scalar": "a / b",
    "floor_divide": "floor_div(a, b)",
    "remainder": "mod(a, b)",
    "fmod": "fmod(a, b)",
    "atan2": "atan2(a, b)",
    "maximum clamp_min": "max(a, b)",
    "minimum clamp_max": "min(a, b)",
    "fmax": "where(isnan(float32(a)), b, where(isnan(float32(b)), a, max(a, b)))",
    "fmin": "where(isnan(float32(a)), b, where(isnan(float32(b)), a, min(a, b)))",
    "addcmul": "a + d * b * c",
    "addcdiv": "a + d * b / c",
    "lerp": "where(abs(c) < 0.5, a + c * (b - a), b - (b - a) * (1 - c))",
    "where": "where(a, b, c)",
    "masked_fill": "where(b, c, a)",
    "isnan": "isnan(float32(a))",
    "isinf": "isinf(float32(a))",
    "logical_and": "a && b",
    "logical_or": "a || b",
    "logical_xor": "!a != !b",
    "logical_not": "!a",
    "bitwise_xor __xor__": "bit_xor(a, b)",
    "bitwise_left_shift __lshift__": "shift_left(a, b)",
    "bitwise_right_shift __rshift__": "shift_right(a, b)",
    "hardtanh": "min(max(a, b), c)",
    "hardsigmoid": "min(max(a + 3, 0), 6) / 6",
    "hardswish": "a * min(max(a + 3, 0), 6) / 6",
    "leaky_relu": "where(a > 0, a, a * b)",
    "elu": "where(a > 0, a * c, expm1(a * d) * b * c)",
    "softplus": "where(a * b > c, a, log1p(exp(a * b)) / b)",
    "sigmoid_backward": "a * (1 - b) * b",
    "tanh_backward": "a * (1 - b * b)",
    "silu_backward": "a * sigmoid(b) * (1 + b * (1 - sigmoid(b)))",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_POWERS = {0: "1", 1: "a", 2: "a * a", 3: "a * a * a", 0.5: "sqrt(a)", -0.5: "rsqrt(a)", -1: "1 / a"}


def _wrapped(expr: str, dtype: str, operands: dict[str, Operand]) -> str:
    """A scalar takes the dtype of the integers that it meets, so that beside uint8 a -1 is 255."""
    if "int" not in dtype or dtype == "int64":
        return expr
    limits = torch.iinfo(getattr(torch, dtype))

    def may_wrap(x: Operand) -> bool:
        if isinstance(x, Value):
            return x.rank == 0 and x.dtype not in (dtype, "bool")
        return not limits.min <= x <= limits.max if isinstance(x, int) else isinstance(x, torch.SymInt)

    return values.substituted(
        expr, **{name: f"{dtype}({name})" for name, x in operands.items() if may_wrap(x)}
    )


def _formula(expr: str, out: Example, *arguments: Operand, wraps: bool = True, **keywords: Operand) -> Value:
    """Where the result is a float, integers become floats first."""
    operands = dict(zip("abcde", (*arguments, *keywords.values()), strict=False))
    if out.is_floating_point():
        whole = [name for name, x in operands.items() if isinstance(x, Value) and "int" in x.dtype]
        expr = values.substituted(expr, **{name: f"float32({name})" for name in whole})
    elif wraps:
        expr = _wrapped(expr, dtype_of(out), operands)
    return elementwise(expr, dtype_of(out), **operands)


def _compare(symbol: str, out: Example, a: Operand, b: Operand) -> Value:
    """PyTorch compares in the operands' common dtype, to which a scalar is rounded."""
    floats = [x for x in (a, b) if isinstance(x, Value) and x.is_float]
    deciding = {x.dtype for x in floats if x.rank > 0} or {x.dtype for x in floats}
    common = deciding.pop() if len(deciding) == 1 else "float32"
    left, right = (
        name if common == "float32" or getattr(x, "dtype", None) == common else f"{common}({name})"
        for name, x in (("a", a), ("b", b))
    )
    if not floats and isinstance(b, float):
        left = "float32(a)"
    expr, tensors = f"{left} {symbol} {right}", [x for x in (a, b) if isinstance(x, Value)]
    dtypes = {x.dtype for x in tensors if x.rank > 0} or {x.dtype for x in tensors}
    if not floats and len(dtypes) == 1:
        expr = _wrapped(expr, dtypes.pop(), {"a": a, "b": b})
    return elementwise(expr, "bool", a=a, b=b)


for _names, _expr in _FORMULAS.items():
    translates(_names)(partial(_formula, _expr))
for _names, _expr in _COMPARISONS.items():
    translates(_names)(partial(_compare, _expr))


def _is_one(factor: Operand) -> bool:
    return isinstance(factor, int | float) and factor == 1


@translates("add")
def _add(out: Example, a: Operand, b: Operand, alpha: Operand) -> Value:
    return _formula("a + b" if _is_one(alpha) else "a + c * b", out, a, b, alpha)


@translates("sub")
def _sub(out: Example, a: Operand, b: Operand, alpha: Operand) -> Value:
    return _formula("a - b" if _is_one(alpha) else "a - c * b", out, a, b, alpha)


@translates("rsub")
def _rsub(out: Example, a: Operand, b: Operand, alpha: Operand) -> Value:
    return _sub(out, b, a, alpha)


@translates("div.Tensor_mode div.Scalar_mode")
def _div(out: Example, a: Operand, b: Operand, rounding_mode: str | None) -> Value:
    return _formula(f"{rounding_mode}_div(a, b)" if rounding_mode else "a / b", out, a, b)


@translates("pow")
def _pow(out: Example, a: Operand, b: Operand) -> Value:
    if isinstance(b, int | float) and b in _POWERS:
        return _formula(_POWERS[b], out, a)
    return _formula("pow(a, b)", out, a, b, wraps=False)


@translates("clamp")
def _clamp(out: Example, a: Value, low: Operand, high: Operand) -> Value:
    expr = "a" if low is None else "max(a, b)"
    return _formula(expr if high is None else f"min({expr}, c)", out, a, low, high)


@translates("bitwise_and __and__")
def _bitwise_and(out: Example, a: Operand, b: Operand) -> Value:
    return _formula("a && b" if dtype_of(out) == "bool" else "bit_and(a, b)", out, a, b)


@translates("bitwise_or __or__")
def _bitwise_or(out: Example, a: Operand, b: Operand) -> Value:
    return _formula("a || b" if dtype_of(out) == "bool" else "bit_or(a, b)", out, a, b)


@translates("bitwise_not")
def _bitwise_not(out: Example, a: Value) -> Value:
    return _formula("!a" if a.dtype == "bool" else "bit_not(a)", out, a)


@translates("gelu")
def _gelu(out: Example, x: Value, approximate: str) -> Value:
    return elementwise(f"x * {_SIGMOID_OF_GELU}" if approximate == "tanh" else "gelu(x)", x.dtype, x=x)


@translates("gelu_backward")
def _gelu_backward(out: Example, dy: Value, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        slope = "(1.5957691216057308 + 0.21406444881780076 * x * x)"
        expr = f"dy * {_SIGMOID_OF_GELU} * (1 + (1 - {_SIGMOID_OF_GELU}) * x * {slope})"
    else:
        expr = "dy * (0.5 * (1 + erf(x * 0.7071067811865476)) + x * exp(-0.5 * x * x) * 0.3989422804014327)"
    return elementwise(expr, dtype_of(out), dy=dy, x=x)


@translates("_to_copy prims::convert_element_type")
def _convert(out: Example, x: Value, *_: Any, **__: Any) -> Value:
    """A float that is too large for a narrow integer wraps in PyTorch, where a cast would saturate."""
    if x.is_float and dtype_of(out) in ("int8", "uint8", "int16"):
        return elementwise("int64(x)", dtype_of(out), x=x)
    return x


@translates("copy")
def _copy(out: Example, _: Value, source: Operand, non_blocking: bool) -> Value:
    return _fill(out, source) if not isinstance(source, Value) else _fill(out, _convert(out, source))


def _fill(out: Example, value: Operand, **_: Any) -> Value:
    if isinstance(value, Value):
        return values.broadcast(values.cast(value, dtype_of(out)), out.shape)
    return values.fill(out.shape, value, dtype_of(out))


translates("scalar_tensor")(_fill)
translates("full full_like fill")(lambda out, _, value, **__: _fill(out, value))
translates("new_full")(lambda out, _, shape, value, **__: _fill(out, value))
translates("ones ones_like new_ones")(lambda out, *_, **__: _fill(out, 1))
translates("zeros zeros_like new_zeros zero")(lambda out, *_, **__: _fill(out, 0))
translates("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")(
    lambda out, *_, **__: _fill(out, 0)
)


@translates("arange.start arange.start_step")
def _arange(out: Example, start: Operand, end: Operand = None, step: Operand = 1, **_: Any) -> Value:
    if not out.is_floating_point() and any(isinstance(each, float) for each in (start, step)):
        raise UnsupportedError("it counts integers in fractions")
    zeros = values.fill(out.shape, 0, "int64")
    return elementwise("start + step * index(0)", dtype_of(out), x=zeros, start=start, step=step)


translates("arange.default")(lambda out, end, **_: _arange(out, 0))
translates("prims::iota")(lambda out, length, start, step, **_: _arange(out, start, step=step))


@translates("tril")
def _tril(out: Example, x: Value, diagonal: Size) -> Value:
    return elementwise("where(index(-1) - index(-2) <= k, x, 0)", x.dtype, x=x, k=diagonal)


@translates("triu")
def _triu(out: Example, x: Value, diagonal: Size) -> Value:
    return elementwise("where(index(-1) - index(-2) >= k, x, 0)", x.dtype, x=x, k=diagonal)


@translates("kernmill::dropout")
def _dropout(out: Any, x: Value, p: float, seed: Value) -> tuple[Value, Value]:
    noise = values.operation("random", {"seed": seed}, "float32", x.shape, shape=x.shape)
    keep = elementwise("noise >= p", "bool", noise=noise, p=p)
    return elementwise("x * keep * scale", x.dtype, x=x, keep=keep, scale=1 / (1 - p) if p < 1 else 0), keep
