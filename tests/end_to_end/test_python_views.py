"""How the Python package lays out views and works out sizes. It needs no daemon."""

import ml_dtypes
import numpy as np
import pytest

from kernmill import ArgumentError
from kernmill._host import host_spans
from kernmill._plan import Buffer
from kernmill._sizes import evaluate, infer

X = np.arange(24, dtype=np.float32).reshape(4, 6)
RANGES = {"T": {"min": 8, "max": 64, "multiple_of": 1}, "in": {"min": 4, "max": 40, "multiple_of": 4}}


def span_of(buffer, array):
    with host_spans((buffer,), [array]) as (span,):
        return span.view(array.dtype.newbyteorder("="))


def test_a_view_with_the_plans_strides_is_not_copied():
    span = span_of(Buffer("x", "input", "float32", (2, 3), 44, (1, 4)), X.reshape(6, 4)[1:4, 1:3].T)
    assert np.shares_memory(span, X)
    np.testing.assert_array_equal(span, range(5, 16))


def test_any_other_input_is_put_into_them():
    span = span_of(Buffer("x", "input", "float32", (2, 2), 20, (1, 3)), X[::-1][:2, :2].astype(">f4"))
    np.testing.assert_array_equal(span, [18, 12, 0, 19, 13])


def test_elements_that_share_a_place_must_be_equal():
    repeated = Buffer("x", "input", "float32", (4, 6), 24, (0, 1))
    np.testing.assert_array_equal(span_of(repeated, np.tile(X[1], (4, 1))), X[1])
    with pytest.raises(ArgumentError, match="put them in one place"):
        span_of(repeated, X)


def test_a_results_gaps_are_left_alone():
    whole = np.zeros(5, np.int8)
    buffer = Buffer("out", "output", "int8", (3,), 5, (2,))
    with host_spans((buffer,), [whole[::2]]) as (span,):
        span[:] = range(1, 6)
    np.testing.assert_array_equal(whole, [1, 0, 3, 0, 5])
    with pytest.raises(ArgumentError, match=r"has strides \[1\], but the kernel takes \[2\]"):
        span_of(buffer, whole[:3])


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_new_result_has_the_librarys_dtype(shape):
    entry = {"name": "out", "role": "output", "dtype": "float8_e4m3", "shape": list(shape)}
    arrays = [None]
    with host_spans((Buffer.at(entry | {"bytes": int(np.prod(shape))}, {}),), arrays) as (span,):
        span[:] = 0x38
    assert arrays[0].dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_array_equal(arrays[0].astype(np.float32), np.ones(shape))


def test_formulas_have_the_daemons_arithmetic():
    formulas = [3, "ceil_div(T, 4) * -in", "max(T / 2, min(in, 5)) - (T + 1)"]
    assert evaluate(formulas, {"T": 9, "in": 8}) == [3, -24, -5]


@pytest.mark.parametrize(
    "clues",
    [
        [("T", 9), ("in", 8)],
        [("T * in", 72), ("100 - 2 * T", 82)],
        [("T / 2", 4), ("in + T", 17), ("ceil_div(in, 4)", 2)],
    ],
)
def test_sizes_follow_from_any_formulas_that_settle_them(clues):
    assert infer(RANGES, {}, [(*clue, "here") for clue in clues]) == {"T": 9, "in": 8}


@pytest.mark.parametrize(
    ("given", "clue", "message"),
    [
        ({"in": 8}, ("T + 1", 66), r"here is 66, but the kernel takes T \+ 1, and T must be from 8 to 64"),
        ({"T": 8}, ("in", 6), "in must be a multiple of 4 from 4 to 40"),
        ({"T": 7}, ("in", 8), "T is 7, but T must be from 8 to 64"),
        ({"in": 8}, ("T / 2", 5), "do not tell the size T"),
    ],
)
def test_sizes_that_do_not_fit_are_explained(given, clue, message):
    with pytest.raises(ArgumentError, match=message):
        infer(RANGES, given, [(*clue, "here")])
