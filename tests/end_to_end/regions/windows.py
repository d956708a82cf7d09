"""Convolutions and pooling in any number of dimensions, one tap at a time."""

import itertools

import numpy as np


class Window:
    def __init__(self, attributes, kernel, default_stride=1):
        self.kernel, self.rank = list(kernel), len(kernel)
        self.stride = np.broadcast_to(attributes.get("stride", default_stride), self.rank)
        self.dilation = np.broadcast_to(attributes.get("dilation", 1), self.rank)
        self.before, self.after = np.resize(attributes.get("padding", 0), (2, self.rank))
        self.span = self.dilation * (np.array(kernel) - 1) + 1

    def positions(self, pixels, ceil_mode=False):
        room = pixels + self.before + self.after - self.span
        if not ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= pixels + self.before)

    def pad(self, image, value=0):
        return np.pad(
            image, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=value
        )

    def crop(self, padded, pixels):
        return padded[(..., *map(slice, self.before, self.before + pixels))]

    def taps(self, positions):
        """Each tap, and the pixels of the padded image that it meets."""
        for tap in itertools.product(*map(range, self.kernel)):
            starts = tap * self.dilation
            yield (..., *tap), (..., *map(slice, starts, starts + positions * self.stride, self.stride))


def split(array, axis, groups):
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :])


def merge_groups(array):
    return array.reshape(array.shape[0], array.shape[1] * array.shape[2], *array.shape[3:])


def convolve(x, w, window, groups, positions):
    x, w = split(window.pad(x), 1, groups), split(w, 0, groups)
    products = (np.einsum("ngc...,gkc->ngk...", x[met], w[tap]) for tap, met in window.taps(positions))
    return merge_groups(sum(products))


def spread(y, w, window, groups, pixels):
    """The gradient of convolve() in x."""
    padded = window.pad(np.zeros((len(y), groups * w.shape[1], *pixels)))
    for tap, met in window.taps(y.shape[2:]):
        shares = np.einsum("ngk...,gkc->ngc...", split(y, 1, groups), split(w, 0, groups)[tap])
        padded[met] += merge_groups(shares)
    return window.crop(padded, pixels)


def correlate(x, y, window, groups):
    """The gradient of convolve() in w."""
    dw = np.zeros((groups, y.shape[1] // groups, x.shape[1] // groups, *window.kernel))
    axes = "dhw"[: window.rank]
    for tap, met in window.taps(y.shape[2:]):
        image = split(window.pad(x), 1, groups)[met]
        dw[tap] = np.einsum(f"ngc{axes},ngk{axes}->gkc", image, split(y, 1, groups))
    return merge_groups(dw[None])[0]


def in_any_layout(compute):
    """Lets `compute` see every image and filter with its channels first."""

    def moved(arrays, source, destination):
        return {name: np.moveaxis(a, source, destination) if a.ndim > 1 else a for name, a in arrays.items()}

    def operator(attributes, **inputs):
        if not attributes.get("layout", "").endswith("c"):
            return compute(attributes, **inputs)
        return moved(compute(attributes, **moved(inputs, -1, 1)), 1, -1)

    return operator


@in_any_layout
def convolution(attributes, x, w, bias=None):
    window, groups = Window(attributes, w.shape[2:]), attributes.get("groups", 1)
    pixels = np.array(x.shape[2:])
    if "transpose" in attributes["op"]:
        size = (pixels - 1) * window.stride + window.span - window.before - window.after
        out = spread(x, w, window, groups, size + attributes.get("output_padding", 0))
    else:
        out = convolve(x, w, window, groups, window.positions(pixels))
    return {"out": out if bias is None else out + bias.reshape(-1, *[1] * window.rank)}


@in_any_layout
def convolution_gradients(attributes, x, w, dy):
    window, groups = Window(attributes, w.shape[2:]), attributes.get("groups", 1)
    if "transpose" in attributes["op"]:
        dx, dw = convolve(dy, w, window, groups, x.shape[2:]), correlate(dy, x, window, groups)
    else:
        dx, dw = spread(dy, w, window, groups, x.shape[2:]), correlate(x, dy, window, groups)
    return {"dx": dx, "dw": dw, "dbias": dy.sum((0, *range(2, dy.ndim)))}


PADDING, BEYOND = -1, -2


def pixel_numbers(attributes, x):
    """For each tap and each window, the row-major number of the pixel, or PADDING, or BEYOND that."""
    kernel = np.broadcast_to(attributes["kernel"], x.ndim - 2)
    window, pixels = Window(attributes, kernel, kernel), x.shape[2:]
    numbers = window.pad(np.arange(np.prod(pixels)).reshape(1, 1, *pixels), PADDING)[0, 0]
    numbers = np.pad(numbers, [(0, stride) for stride in window.stride], constant_values=BEYOND)
    positions = window.positions(np.array(pixels), attributes.get("ceil_mode", False))
    return np.stack([numbers[met] for _, met in window.taps(positions)])


def divisors(attributes, numbers):
    return (numbers >= (PADDING if attributes.get("count_include_pad", True) else 0)).sum(0)


def flatten_pixels(image):
    return image.reshape(*image.shape[:2], np.prod(image.shape[2:]))


@in_any_layout
def pooling(attributes, x):
    numbers = pixel_numbers(attributes, x)
    values = flatten_pixels(x)[:, :, np.maximum(numbers, 0)]
    if attributes.get("mode") == "avg":
        return {"out": np.where(numbers >= 0, values, 0).sum(2) / divisors(attributes, numbers)}
    out = np.where(numbers >= 0, values, -np.inf if x.dtype.kind == "f" else np.iinfo(np.int64).min).max(2)
    wins = (numbers >= 0) & (values == out[:, :, None])
    return {"out": out, "indices": np.where(wins, numbers, numbers.max()).min(2)}


@in_any_layout
def pooling_gradient(attributes, x, dy, indices=None):
    dx = flatten_pixels(np.zeros(x.shape))
    numbers = pixel_numbers(attributes, x)
    for image, channel in np.ndindex(x.shape[:2]):
        if indices is None:
            shares = np.broadcast_to(dy[image, channel] / divisors(attributes, numbers), numbers.shape)
            np.add.at(dx[image, channel], numbers[numbers >= 0], shares[numbers >= 0])
        else:
            np.add.at(dx[image, channel], indices[image, channel], dy[image, channel])
    return {"dx": dx.reshape(x.shape)}
