"""Values and sizes on which kernels are known to go wrong, against NumPy in float64."""

import numpy as np
import pytest

RNG = np.random.default_rng(7)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def test_a_sum_of_nothing_is_zero_and_its_mean_is_nan(run):
    bias = floats(3)
    result = run("dense", {"x": floats(2, 0), "w": floats(3, 0), "bias": bias}, epilogue="2 * out")
    np.testing.assert_array_equal(result, [2 * bias, 2 * bias])
    np.testing.assert_array_equal(
        run("reduce", {"x": floats(0, 2)}, axes=[0], reduction="mean"), [np.nan] * 2
    )
    gradient = run(
        "conv2d_grad",
        {"x": floats(0, 1, 3, 3), "w": floats(1, 1, 2, 2), "dy": floats(0, 1, 2, 2)},
        outputs=["dw"],
    )
    np.testing.assert_array_equal(gradient, np.zeros((1, 1, 2, 2)))


def test_nan_survives_every_maximum(run):
    x = floats(1, 6, 4, 4)
    x[0, ::2, 1, 2] = np.nan
    np.testing.assert_array_equal(run("reduce", {"x": x}, axes=[2, 3], reduction="min"), x.min((2, 3)))
    np.testing.assert_array_equal(run("pool2d", {"x": x}, kernel=2), x.reshape(1, 6, 2, 2, 2, 2).max((3, 5)))
    np.testing.assert_array_equal(run("elementwise", {"x": x}, expr="min(1, relu(x))"), x.clip(0, 1))


def test_padding_never_wins_a_maximum_or_counts_unasked(run):
    x = np.full((1, 1, 3, 3), -5, np.float32)
    np.testing.assert_array_equal(run("pool2d", {"x": x}, kernel=2, padding=1), np.full((1, 1, 2, 2), -5))
    average = run("pool2d", {"x": x}, mode="avg", kernel=2, padding=[0, 0, 1, 1], count_include_pad=False)
    np.testing.assert_array_equal(average, np.full((1, 1, 2, 2), -5))


def test_a_pool_may_pad_by_more_than_half_of_its_window(run):
    x = floats(1, 2, 4, 5)

    def windows(padding):
        padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=padding)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))

    np.testing.assert_array_equal(
        run("pool2d", {"x": x}, kernel=3, stride=1, padding=2), windows(-np.inf).max((4, 5))
    )
    average = run("pool2d", {"x": x}, mode="avg", kernel=3, stride=1, padding=2, count_include_pad=False)
    np.testing.assert_allclose(average, np.nanmean(windows(np.nan), (4, 5)), atol=1e-6)


def test_the_largest_float_is_a_finite_literal(run):
    inputs = {"x": np.float32([1, 2]), "m": np.float32([1, 0])}
    masked = run("elementwise", inputs, expr="x + (1 - m) * -3.4028235e38")
    np.testing.assert_array_equal(masked, [1, np.finfo(np.float32).min])


def test_a_masked_softmax_gives_zeros_and_a_row_with_nothing_left_gives_nan(run):
    x = np.array([[1000, -np.inf, 1000], [-np.inf] * 3, [-np.inf, -np.inf, -1000]], np.float32)
    np.testing.assert_allclose(run("softmax", {"x": x}), [[0.5, 0, 0.5], [np.nan] * 3, [0, 0, 1]], rtol=1e-6)


def test_each_element_of_an_odd_row_can_be_the_only_one_unmasked(run):
    # The rows start at every alignment, so each end has every length.
    x = np.where(np.eye(197), -1000, -np.inf).astype(np.float16)
    np.testing.assert_array_equal(run("softmax", {"x": x}), np.eye(197))


@pytest.mark.parametrize("depth", [512, 515], ids=["by_the_copy_engine", "by_threads"])
def test_rounding_to_tf32_has_no_bias(run, depth):
    # Cutting the operands off would lose 7e-4 of every result, and a deep network that much in each layer.
    x, w = abs(floats(256, depth)), abs(floats(256, depth))
    result = run("dense", {"x": x, "w": w}, max_scratch_bytes=0, math="tf32")
    assert abs(np.mean(result / (x.astype(float) @ w.T)) - 1) < 5e-5


def test_an_infinite_factor_stays_infinite(run):
    # Large enough for tensor cores, on which float32 is split into parts that may be zero.
    x, w = floats(256, 300), RNG.integers(-2, 3, (256, 300)).astype(np.float32)
    x[5, 299], x[9, 0], x[11, 7] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,nk->mn", x.astype(float), w.astype(float))
    np.testing.assert_allclose(run("dense", {"x": x, "w": w}), expected, atol=1e-4)


@pytest.mark.parametrize("depth", [96, 4096])
@pytest.mark.parametrize("draw", [floats, lambda *shape: abs(floats(*shape))], ids=["signed", "positive"])
def test_strict_float32_is_no_worse_than_a_plain_sum_of_floats(run, depth, draw):
    x, w = draw(512, depth), draw(256, depth)
    exact = x.astype(float) @ w.T.astype(float)
    plain = np.cumsum(x[:16, None, :] * w, axis=2, dtype=np.float32)[..., -1]

    def error(result):
        expected = exact[: len(result)]
        return np.linalg.norm(result - expected) / np.linalg.norm(expected)

    assert error(run("dense", {"x": x, "w": w})) < 1.25 * error(plain)


@pytest.mark.parametrize(("x_scale", "w_scale"), [(1e-37, 1e30), (1e-40, 1e30), (1e30, 1e-41), (5e37, 1e-20)])
def test_strict_float32_keeps_its_accuracy_at_the_ends_of_its_range(run, x_scale, w_scale):
    x, w = floats(256, 300), floats(256, 300)
    x[7] *= np.float32(x_scale)
    w[:, 40:] *= np.float32(w_scale)
    w[:, :40] = 0
    expected = x[7].astype(float) @ w.T.astype(float)
    result = run("dense", {"x": x, "w": w})[7]
    np.testing.assert_allclose(result, expected, atol=3e-6 * abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "groups"), [("float32", 1), ("float32", 32), ("float16", 1), ("float16", 4)]
)
def test_an_infinite_weight_spoils_only_the_pixels_that_it_reaches(run, dtype, groups):
    size = 32 // groups
    x, w = 0.5 + abs(floats(2, 32, 7, 9)).astype(dtype), floats(32, size, 3, 3).astype(dtype)
    w[31, 0, 0, 1], w[0, size - 1, 2, 2] = np.inf, -np.inf
    expected = np.zeros((2, groups, size, 15, 19))
    for r, s in np.ndindex(3, 3):
        images, taps = x.reshape(2, groups, size, 7, 9), w[..., r, s].reshape(groups, size, size)
        expected[..., r : r + 13 : 2, s : s + 17 : 2] += np.einsum(
            "ngchw,gck->ngkhw", images, taps, dtype=float
        )
    result = run("conv2d_transpose", {"x": x, "w": w}, stride=2, groups=groups)
    tolerance = {"float32": 1e-5, "float16": 1e-3}[dtype]
    np.testing.assert_allclose(result, expected.reshape(result.shape), rtol=tolerance, atol=1e-4)


def test_long_sums_keep_their_accuracy(run):
    x = floats(3000, 3001) + np.float32(100)
    np.testing.assert_allclose(run("reduce", {"x": x}, reduction="mean"), x.mean(dtype=float), rtol=3e-6)
    a, b = abs(floats(2, 400_003)), abs(floats(3, 400_003))
    np.testing.assert_allclose(run("dense", {"x": a, "w": b}), a.astype(float) @ b.T.astype(float), rtol=1e-5)


def test_halves_are_summed_as_floats(run):
    assert run("reduce", {"x": np.full(70_001, 3, np.float16)}, reduction="mean") == 3


@pytest.mark.parametrize("length", [3, 768, 50_001])
def test_a_layer_norm_of_equal_values_is_zero(run, length):
    x = np.repeat(np.float32([0.1, 3.3, 1000.1, -7e30])[:, None], length, axis=1)
    np.testing.assert_array_equal(run("layer_norm", {"x": x}, epsilon=1e-12), 0)


def test_a_layer_norm_far_from_zero_keeps_its_variance(run):
    x = (floats(4, 50_001) + 1000).astype(float)
    x[0, 0] = -1e6
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(run("layer_norm", {"x": x.astype(np.float32)}), expected, rtol=5e-6, atol=2e-6)


def test_pixels_that_no_window_meets_get_a_gradient_of_zero(run):
    w, dy = floats(3, 2, 1, 1), floats(1, 3, 3, 3)
    expected = np.zeros((1, 2, 8, 8))
    expected[..., ::3, ::3] = np.einsum("nkhw,kc->nchw", dy, w[..., 0, 0])
    inputs = {"x": floats(1, 2, 8, 8), "w": w, "dy": dy}
    np.testing.assert_allclose(run("conv2d_grad", inputs, stride=3, outputs=["dx"]), expected, atol=1e-5)
