"""Products and convolutions."""

from collections.abc import Sequence
from typing import Any

from kernmill.torch import _values as values
from kernmill.torch._aten.registry import translates
from kernmill.torch._aten.windows import per_axis
from kernmill.torch._nodes import Example
from kernmill.torch._sizes import is_same_shape
from kernmill.torch._values import Value, dtype_of, operation, reshape


@translates("mm.default bmm.default mm.dtype bmm.dtype _int_mm")
def _matmul(out: Example, a: Value, b: Value, *_: Any) -> Value:
    return operation("matmul", {"a": a, "b": b}, dtype_of(out), out.shape)


@translates("addmm.default baddbmm.default")
def _add_matmul(out: Example, c: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    """With a beta of 0, even a NaN in the addend is ignored."""
    if (alpha, beta) == (1, 1) and b.rank == 2 and is_same_shape(c.shape, b.shape[1:]):
        return operation("dense", {"x": a, "w": values.transpose(b, [1, 0]), "bias": c}, a.dtype, out.shape)
    epilogue = "out" if alpha == 1 else f"out * ({values.number(alpha)})"
    if beta != 0:
        epilogue += " + c" if beta == 1 else f" + c * ({values.number(beta)})"
    inputs = {"a": a, "b": b, "c": c if beta != 0 else None}
    return operation("matmul", inputs, dtype_of(out), out.shape, epilogue=epilogue)


@translates("_weight_int8pack_mm")
def _int8_weights(out: Example, x: Value, w: Value, scales: Value) -> Value:
    inputs = {"x": x, "w": values.cast(w, x.dtype), "scales": scales}
    return operation("dense", inputs, dtype_of(out), out.shape, epilogue="out * scales")


@translates("mv")
def _mv(out: Example, a: Value, b: Value) -> Value:
    return reshape(
        operation("matmul", {"a": a, "b": reshape(b, (*b.shape, 1))}, a.dtype, (*out.shape, 1)), out.shape
    )


@translates("dot vdot")
def _dot(out: Example, a: Value, b: Value) -> Value:
    return values.reduce("sum", [0], dtype_of(out), "a * b", a=a, b=b)


def _window(
    x: Value, stride: Any, padding: Any, dilation: Any, transposed: bool, output_padding: Any, groups: int
) -> tuple[str, dict[str, Any]]:
    """The operator's name and its attributes."""
    axes = x.rank - 2
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    given |= {"output_padding": output_padding} if transposed else {}
    attributes = {name: per_axis(numbers, axes) for name, numbers in given.items()}
    return f"conv{axes}d" + "_transpose" * transposed, attributes | {"groups": int(groups)}


@translates("convolution")
def _convolution(out: Example, x: Value, w: Value, bias: Value | None, *window: Any) -> Value:
    op, attributes = _window(x, *window)
    return operation(op, {"x": x, "w": w, "bias": bias}, dtype_of(out), out.shape, **attributes)


@translates("convolution_backward")
def _convolution_backward(out: Sequence[Example], dy: Value, x: Value, w: Value, *rest: Any) -> list[Value]:
    """The bias's gradient is a plain sum, which can then join whatever makes `dy`."""
    op, attributes = _window(x, *rest[1:-1])
    dx = operation(f"{op}_grad", {"x": x, "w": w, "dy": dy}, dy.dtype, x.shape, **attributes)
    dbias = values.reduce("sum", [0, *range(2, dy.rank)], dy.dtype, x=dy)
    return [dx, dx.other_result("dw", dy.dtype, w.shape), dbias]
