"""Each function of the expression language over the whole range of float32, against float64."""

import math

import numpy as np
import pytest

LIMITS = np.finfo(np.float32)
EDGES = np.float32([0, 0.5, 1, 2, 3, LIMITS.smallest_subnormal, LIMITS.tiny, LIMITS.max, np.inf, np.nan])
# Some five hundred of each exponent and sign.
EVERY_KIND = np.arange(0, 2**32, 16411).astype(np.uint32).view(np.float32)

erfc = np.vectorize(math.erfc)
UNARY = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "floor": np.floor,
    "ceil": np.ceil,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (erfc(-x / math.sqrt(2)) / 2),
    "silu": lambda x: x / (1 + np.exp(-x)),
}
BINARY = {
    "x / y": np.divide,
    "min(x, y)": np.minimum,
    "max(x, y)": np.maximum,
    "pow(x, y)": np.power,
    "pow(x, 3) + 0 * (y > 0)": lambda x, y: x**3,
    "where(x, y, 1)": lambda x, y: np.where(x != 0, y, 1),
    "(x < y) + 2 * (x <= y) + 4 * (x == y) + 8 * (x != y)": lambda x, y: (
        (x < y) + 2 * (x <= y) + 4 * (x == y) + 8 * (x != y)
    ),
}


def expect_close(result, function, *inputs, atol=1e-35):
    with np.errstate(all="ignore"):
        expected = function(*(values.astype(float) for values in inputs)).astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=atol)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_number(run, name):
    x = np.concatenate([EDGES, -EDGES, EVERY_KIND])
    # GELU's tail is as exact as x (1 + erf) / 2 can be in float32, and no more.
    expect_close(
        run("elementwise", {"x": x}, expr=f"{name}(x)"),
        UNARY[name],
        x,
        atol=3e-7 if name == "gelu" else 1e-35,
    )


@pytest.mark.parametrize("expr", BINARY)
def test_a_function_of_two(run, expr):
    values = np.concatenate([EDGES, -EDGES, EVERY_KIND[::401]])
    x, y = (np.ascontiguousarray(grid) for grid in np.meshgrid(values, values))
    expect_close(run("elementwise", {"x": x, "y": y}, expr=expr), BINARY[expr], x, y)


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_a_tail_reaches_one(run, name):
    # GELU multiplies what is left by its argument, however large.
    x = np.concatenate([np.geomspace(10, 3e38, 1000), [np.inf]]).astype(np.float32)
    result = run("elementwise", {"x": np.stack([x, -x])}, expr=f"{name}(x)")
    np.testing.assert_array_equal(result.T, np.broadcast_to([1, -1], (len(x), 2)))


def test_a_long_expression(run):
    x, y = np.linspace(-1, 1, 1001, dtype=np.float32), np.float32([3])
    result = run("elementwise", {"x": x, "y": y}, expr=" + ".join(f"tanh(x * {i} * y)" for i in range(20)))
    expect_close(result, lambda x, y: sum(np.tanh(x * i * y) for i in range(20)), x, y)
