"""Quantised operators. Each is computed as it is defined, with exact sums of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernmill._readers import ops
from kernmill._readers.dtypes import is_float, limits
from kernmill._readers.errors import NodeError
from kernmill._readers.graph import Tensor
from kernmill._readers.onnx.operators import convolutions, pointwise
from kernmill._readers.onnx.registry import MICROSOFT, Call, along, choice, operator
from kernmill._readers.onnx.tensors import dtype_name
from kernmill._readers.ops import elementwise
from kernmill._readers.sizes import ceil_div, product

_EXACT_BITS = 24  # A float32 holds every whole number below 2^24.
_DEQUANTISED = "float32(x - zero) * scale"


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Makes a scale or a zero point broadcast: it is for the whole of x, for each slice or for each block."""
    if product(parameter.shape) == 1:
        return ops.reshape(parameter, [])
    if not block_size:
        return along(parameter, axis, x.rank) if parameter.rank == 1 else parameter
    places = ops.arange(x.graph, x.shape[ops.axis_of(axis, x.rank)])
    return ops.take(parameter, elementwise("floor_div(i, size)", i=places, size=block_size), axis)


def _quantised(formula: str, zero: Tensor | None, dtype: str, /, **operands: ops.Operand) -> Tensor:
    """Rounds the formula's value, adds the zero point and saturates."""
    low, high = limits(dtype)
    return elementwise(
        f"min(max(round(float32({formula})) + zero, {low}), {high})", dtype, **operands, zero=zero or 0
    )


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize(
    call: Call,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    dtype = zero.dtype if zero else dtype_name(output_dtype) if output_dtype else "uint8"
    scale, zero = _spread(scale, x, axis, block_size), zero and _spread(zero, x, axis, block_size)
    formula = choice("precision", precision, {0: "x / scale", 1: "x / scale", 10: "float16(x / scale)"})
    if is_float(dtype):
        value = elementwise(f"{formula} + zero", "float32", x=x, scale=scale, zero=zero or 0)
        return pointwise.converted(value, dtype, saturate)
    return _quantised(formula, zero, dtype, x=x, scale=scale)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    call: Call,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_name(output_dtype) if output_dtype else scale.dtype
    if _is_matrix_of_weights(x, scale, axis, block_size):
        return _dequantised_matrix(x, scale, zero, axis % 2, block_size, dtype)
    scale, zero = _spread(scale, x, axis, block_size), zero and _spread(zero, x, axis, block_size)
    return elementwise(_DEQUANTISED, dtype, x=x, zero=zero or 0, scale=scale)


def _is_matrix_of_weights(x: Tensor, scale: Tensor, axis: int, block_size: int) -> bool:
    """With a scale for each column or each whole block, which tells the axis that a product will sum over."""
    if x.data is None or x.rank != 2 or not x.data.size or x.dtype not in ("int8", "uint8", "int4", "uint4"):
        return False
    length = x.data.shape[ops.axis_of(axis, 2)]
    if block_size <= 0:
        return not block_size and length > 1 and scale.shape == (length,)
    return length % block_size == 0 and scale.shape == ops.with_size(x.shape, axis % 2, length // block_size)


def _dequantised_matrix(
    x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int, dtype: str
) -> Tensor:
    """Keeps the weights as the kernels read them fastest: with K last, and two int4 in a byte."""
    order = [0, 1] if bool(block_size) == (axis == 1) else [1, 0]
    data = x.evaluated().transpose(order)
    rows, k = data.shape
    name = x.name and f"{x.name}:packed"
    if x.dtype.endswith("int4") and k % 2 == 0:
        low = limits(x.dtype)[0]
        fields = (data.astype(np.int8) - low).astype(np.uint8)
        q = _unpacked(x.graph.constant(fields[:, 0::2] | fields[:, 1::2] << 4, name), rows, 4, low)
    else:
        q = x if order == [0, 1] else x.graph.constant(data, name)

    def by_group(parameter: Tensor) -> Tensor:
        if product(parameter.shape) == 1:
            return ops.reshape(parameter, [])
        ops.require_shape(parameter, scale.shape, "the zero point")
        return ops.reshape(ops.transpose(parameter, order) if block_size else parameter, [rows, -1, 1])

    groups = ops.reshape(q, [rows, -1, block_size or k])
    w = elementwise(_DEQUANTISED, dtype, x=groups, zero=by_group(zero) if zero else 0, scale=by_group(scale))
    return ops.transpose(ops.reshape(w, [rows, k]), order)


@operator("DynamicQuantizeLinear")
def quantize_to_fit(call: Call, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = elementwise("min(x, 0)", x=ops.reduce(x, "min", range(x.rank)))
    high = elementwise("max(x, 0)", x=ops.reduce(x, "max", range(x.rank)))
    scale = elementwise("where(high == low, 1, (high - low) / 255)", low=low, high=high)
    zero = _quantised("-low / scale", None, "uint8", low=low, scale=scale)
    return _quantised("x / scale", zero, "uint8", x=x, scale=scale), scale, zero


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: str) -> Tensor:
    return elementwise("x - zero", dtype, x=x, zero=_spread(zero, x, axis)) if zero else x


@operator("MatMulInteger")
def integer_matmul(
    call: Call, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """The bytes are multiplied as they are, which tensor cores can do. The zero points' terms come after."""
    if a.rank == 1:
        total = integer_matmul(call, ops.unsqueeze(a, 0), b, a_zero, b_zero)
        return ops.squeeze(total, -1 if b.rank == 1 else -2)
    if b.rank == 1:
        return ops.squeeze(integer_matmul(call, a, ops.unsqueeze(b, 1), a_zero, b_zero), -1)
    total = ops.matmul(a, b, dtype="int32")
    if a_zero and ops.literal(a_zero) != 0:
        sums = ops.reduce(_centred(ops.cast(b, "int32"), b_zero, -1, "int32"), "sum", [-2], keepdims=True)
        total = elementwise("total - zero * sums", total=total, zero=_spread(a_zero, a, -2), sums=sums)
    if b_zero and ops.literal(b_zero) != 0:
        sums = ops.reduce(ops.cast(a, "int32"), "sum", [-1], keepdims=True)
        total = elementwise("total - zero * sums", total=total, zero=_spread(b_zero, b, -1), sums=sums)
    return total


@operator("ConvInteger")
def integer_convolution(
    call: Call,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """Convolutions take floats, so the filter is cut into digits that keep every sum exact."""
    image, w = ops.cast(_centred(x, x_zero, 1, "float32"), "float32"), _centred(w, w_zero, 0, "int16")
    bits = _EXACT_BITS - (255 * int(product(w.shape[1:]))).bit_length()
    if bits < 1:
        raise NodeError("its filter is too large for exact sums")
    total = ops.fill(call.graph, [], 0, "int32")
    for shift in range(0, 8, bits):
        digit = (
            f"shift_right(w, {shift})"
            if shift + bits >= 8
            else f"bit_and(shift_right(w, {shift}), {2**bits - 1})"
        )
        part = convolutions.convolution(call, image, elementwise(digit, "float32", w=w), **attributes)
        total = elementwise(f"total + int64(part) * {2**shift}", total=total, part=part)
    return total


def _requantised(
    total: Tensor, bias: Tensor | None, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = elementwise("a * b / y", "float32", a=a_scale, b=b_scale, y=ops.reshape(scale, []))
    formula = "float32(total + bias) * factor"
    return _quantised(formula, ops.reshape(zero, []), zero.dtype, total=total, bias=bias or 0, factor=factor)


@operator("QLinearMatMul")
def quantised_matmul(
    call: Call,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    total = integer_matmul(call, a, b, a_zero, b_zero)
    return _requantised(total, None, _spread(a_scale, a, -2), _spread(b_scale, b, -1), scale, zero)


@operator("QLinearConv")
def quantised_convolution(
    call: Call,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    total = integer_convolution(call, x, w, x_zero, w_zero, **attributes)
    bias = bias and along(bias, 1, total.rank)
    return _requantised(total, bias, ops.reshape(x_scale, []), _spread(w_scale, total, 1), scale, zero)


@operator("QGemm", domain=MICROSOFT)
def quantised_gemm(
    call: Call,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    a, b = (ops.transpose(x, [1, 0]) if flag else x for x, flag in ((a, trans_a), (b, trans_b)))
    total, a_scale = (
        integer_matmul(call, a, b, a_zero, b_zero),
        elementwise("alpha * a", a=a_scale, alpha=alpha),
    )
    if scale and zero:
        return _requantised(total, c, a_scale, b_scale, scale, zero)
    return elementwise("float32(total + c) * (a * b)", "float32", total=total, c=c or 0, a=a_scale, b=b_scale)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = integer_matmul(call, a, b, a_zero, b_zero)
    return elementwise("float32(total) * (a * b) + bias", a=a_scale, b=b_scale, total=total, bias=bias or 0)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    a, a_scale, a_zero = quantize_to_fit(call, a)
    return scaled_matmul(call, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _unpacked(packed: Tensor, rows: int, bits: int, low: int = 0) -> Tensor:
    """Each byte of a row holds several numbers, the first in its lowest bits. Each counts up from `low`."""
    each = ops.reshape(packed, [rows, -1, 1])
    repeated = ops.broadcast(each, ops.with_size(each.shape, 2, 8 // bits))
    formula = f"bit_and(shift_right(byte, index(2) * {bits}), {2**bits - 1}) - {-low}"
    return ops.reshape(elementwise(formula, "int8" if low else "uint8", byte=repeated), [rows, -1])


@operator("MatMulNBits", domain=MICROSOFT)
def packed_matmul(
    call: Call,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    if groups:
        raise NodeError("its input g_idx is not supported")
    choice("bits", bits, (2, 4, 8))
    blocks = ceil_div(k, block_size)
    if zeros and not is_float(zeros.dtype):
        zeros = ops.sliced(_unpacked(zeros, n, bits), 1, 0, blocks)
    w = elementwise(
        _DEQUANTISED,
        x.dtype,
        x=ops.reshape(_unpacked(packed, n, bits), [n, blocks, block_size]),
        zero=ops.reshape(zeros, [n, blocks, 1]) if zeros else 2 ** (bits - 1),
        scale=ops.reshape(scales, [n, blocks, 1]),
    )
    return ops.dense(x, ops.sliced(ops.reshape(w, [n, -1]), 1, 0, k), bias)


# ONNX Runtime's quantiser writes these, which stand for a float operator between a dequantise and a quantise.
def _through_floats(
    call: Call,
    compute: Callable[[Tensor], Tensor],
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    result = compute(dequantize(call, x, x_scale, x_zero))
    return quantize(call, result, scale, zero or ops.fill(call.graph, [], 0, x.dtype))


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantised_arithmetic(
    call: Call,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    *output: Tensor,
) -> Tensor:
    formula, other = (
        "a + b" if call.node.op == "QLinearAdd" else "a * b",
        dequantize(call, b, b_scale, b_zero),
    )
    return _through_floats(call, lambda x: elementwise(formula, a=x, b=other), a, a_scale, a_zero, *output)


@operator("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def quantised_activation(call: Call, *inputs: Tensor, alpha: float = 0.01) -> Tensor:
    name = call.node.op.removeprefix("QLinear")
    return _through_floats(call, lambda x: pointwise.activation(name, x, [alpha]), *inputs)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantised_global_pool(call: Call, *inputs: Tensor, channels_last: int = 0) -> Tensor:
    axes = range(1, inputs[0].rank - 1) if channels_last else range(2, inputs[0].rank)
    return _through_floats(call, lambda x: ops.reduce(x, "mean", axes, True), *inputs)


@operator("QLinearAveragePool", domain=MICROSOFT)
def quantised_pool(call: Call, *inputs: Tensor, channels_last: int = 0, **attributes: Any) -> Tensor:
    choice("channels_last", channels_last, (0,))
    return _through_floats(call, lambda x: convolutions.average_pool(call, x, **attributes), *inputs)


@operator("QLinearConcat", domain=MICROSOFT)
def quantised_concat(call: Call, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    pieces = [dequantize(call, *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return quantize(call, ops.concatenate(pieces, axis), scale, zero)
