"""The products with scales and with groups: random workloads, and their results in NumPy."""

import numpy as np

from .expressions import number

BLOCK = 128


def repeated(scales, shape):
    """A scale for each element."""
    scales = np.reshape(scales, np.shape(scales) or [1] * len(shape))
    for axis, size in enumerate(shape):
        if scales.shape[axis] not in (1, size):
            scales = scales.repeat(BLOCK, axis).take(range(size), axis)
    return scales


def dequantised(attributes, name, operand, scales):
    operand = number(operand) * repeated(scales, operand.shape)
    return operand.swapaxes(-1, -2) if attributes.get(f"transpose_{name}") else operand


def scaled_matmul(attributes, a, b, a_scale, b_scale):
    return dequantised(attributes, "a", a, a_scale) @ dequantised(attributes, "b", b, b_scale)


def grouped_matmul(attributes, a, b, offsets, a_scale=1.0, b_scale=1.0):
    a, b = dequantised(attributes, "a", a, a_scale), dequantised(attributes, "b", b, b_scale)
    out, first = np.zeros((len(a), b.shape[2])), 0
    for matrix, offset in zip(b, offsets.tolist(), strict=True):
        end = max(first, offset)
        out[first:end], first = a[first:end] @ matrix, end
    return out


def offsets_for(random, workload, tensors):
    """Mostly legal ones, with empty groups and rows past the last."""
    rows, count = tensors["a"].shape[workload.get("transpose_a", 0)], tensors["offsets"].shape
    offsets = np.sort(random.integers(0, rows + 1, count))
    return np.where(random.random(count) < 0.15, random.choice([0, -1, -(2**31), rows + 7], count), offsets)


def random_scales(dice, shape, k_axis):
    if dice.chance(0.15):
        return dice.tensor([], "float32")

    def count(axis, size):
        blocks = -(-size // BLOCK) if isinstance(size, int) else f"ceil_div({size}, {BLOCK})"
        return dice.choice(
            [1, size] if axis + 2 < len(shape) else [1, blocks, blocks if axis == k_axis else size]
        )

    return dice.tensor(
        [count(*each) for each in enumerate(shape)], dice.choice(["float32", "float32", "bfloat16"])
    )


def random_product(dice, op):
    m, n, k = dice.size(300), dice.size(300), dice.size(600)
    workload = {"transpose_a": dice.chance(0.3), "transpose_b": dice.chance(0.7)}
    groups = [dice.size(40)] if op == "grouped_matmul" else []
    a, b = (
        [k, m] if workload["transpose_a"] else [m, k],
        groups + ([n, k] if workload["transpose_b"] else [k, n]),
    )
    scaled = not groups or dice.chance()
    # The sums of two 8-bit floats have less than float32's accuracy, and so have a test of their own.
    dtypes = [
        dice.choice(["int8", "float16", "bfloat16"]),
        dice.choice(["int8", "float8_e4m3", "float8_e5m2"]),
    ]
    dtypes = dtypes if scaled else [dice.usual_float] * 2
    inputs = {"a": dice.tensor(a, dtypes[0]), "b": dice.tensor(b, dtypes[1])}
    if groups:
        inputs["offsets"] = dice.tensor(groups, dice.choice(["int32", "int64"]))
    if scaled:
        inputs["a_scale"] = random_scales(dice, a, 1 - workload["transpose_a"])
        inputs["b_scale"] = random_scales(dice, b, len(b) - 2 + workload["transpose_b"])
    return workload | {"inputs": inputs}
