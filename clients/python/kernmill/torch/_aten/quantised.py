"""Products of 8-bit floats with their scales, and products whose rows come in groups."""

from collections.abc import Sequence
from typing import Any

from kernmill.torch._aten.registry import translates
from kernmill.torch._nodes import Example, UnsupportedError
from kernmill.torch._sizes import is_same
from kernmill.torch._values import Value, dtype_of, operation, reshape

_BY_TENSOR, _BY_ROW = 0, 1  # Of torch.nn.functional.ScalingType.


def _scales(scale: Value, operand: Value, k_axis: int) -> Value:
    """With the axes of its operand. PyTorch leaves out those along which a scale is the same."""
    if scale.dtype != "float32":
        raise UnsupportedError("its scales are not float32")
    if all(is_same(size, 1) for size in scale.shape):
        return reshape(scale, ())
    if scale.rank == operand.rank:
        return scale
    return reshape(scale, (*scale.shape[:k_axis], 1, *scale.shape[k_axis:]))


def _scaled_product(out: Example, a: Value, b: Value, scales: Sequence[Value], bias: Value | None) -> Value:
    inputs = {"a": a, "b": b, "a_scale": _scales(scales[0], a, 1), "b_scale": _scales(scales[1], b, 0)}
    epilogue = None if bias is None else "out + bias"
    return operation("scaled_matmul", inputs | {"bias": bias}, dtype_of(out), out.shape, epilogue=epilogue)


@translates("_scaled_mm.default")
def _scaled_mm(
    out: Example,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    bias: Value | None,
    result_scale: Value | None,
    *_: Any,
) -> Value:
    """`use_fast_accum` only allows sums to be less exact."""
    if result_scale is not None:
        raise UnsupportedError("it has a scale for its result")
    return _scaled_product(out, a, b, (a_scale, b_scale), bias)


@translates("_scaled_mm_v2.default")
def _scaled_mm_by_recipe(out: Example, a: Value, b: Value, *rest: Any) -> Value:
    a_scales, a_recipes, _, b_scales, b_recipes, _, bias, _, contracted, _ = rest
    is_plain = all(list(each) in ([_BY_TENSOR], [_BY_ROW]) for each in (a_recipes, b_recipes))
    if not is_plain or list(contracted) not in ([], [1, 0]):
        raise UnsupportedError("its recipe is neither by tensor nor by row")
    return _scaled_product(out, a, b, (a_scales[0], b_scales[0]), bias)


def _grouped_product(
    out: Example, a: Value, b: Value, offsets: Value | None, bias: Value | None, **scales: Value
) -> Value:
    if offsets is None or (a.rank, b.rank) != (2, 3):
        raise UnsupportedError("its groups are not groups of rows")
    if bias is not None:
        raise UnsupportedError("it has a bias")
    return operation(
        "grouped_matmul", {"a": a, "b": b, "offsets": offsets, **scales}, dtype_of(out), out.shape
    )


@translates("_grouped_mm.default")
def _grouped_mm(
    out: Example, a: Value, b: Value, offsets: Value | None, bias: Value | None, *_: Any
) -> Value:
    if (a.rank, b.rank, offsets, bias) == (3, 3, None, None):
        return operation("matmul", {"a": a, "b": b}, dtype_of(out), out.shape)
    return _grouped_product(out, a, b, offsets, bias)


@translates("_scaled_grouped_mm.default")
def _scaled_grouped_mm(out: Example, a: Value, b: Value, a_scale: Value, b_scale: Value, *rest: Any) -> Value:
    offsets, bias = rest[:2]
    return _grouped_product(
        out, a, b, offsets, bias, a_scale=_scales(a_scale, a, 1), b_scale=_scales(b_scale, b, 1)
    )
