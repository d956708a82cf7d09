"""Finds a convolutional network's images, which kernels read and write best with their channels last."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch._prims_common import make_channels_last_strides_for

from kernmill.torch._nodes import Example, Node, is_view, name_of
from kernmill.torch._sizes import symbols_in

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MIN_CHANNELS = 8  # With fewer, a pixel is less than one vector load.


def images_in(graph: Any, known: Iterable[Node] = ()) -> set[Node]:
    """These, the results of convolutions, and what is computed from them with no change of axes."""
    images = set(known)
    for node in graph.nodes:
        keeps_axes = not is_view(node) or name_of(node) == "slice"
        if name_of(node) in ("convolution", "convolution_backward") or (
            keeps_axes and images.intersection(node.all_input_nodes)
        ):
            images.add(node)
    return {node for node in images if not is_view(node)}


def could_be_image(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.dim() in CHANNELS_LAST
        and example.layout is torch.strided
        and not symbols_in(example)
    )


def has_channels_last(example: Any) -> bool:
    return could_be_image(example) and example.is_contiguous(memory_format=CHANNELS_LAST[example.dim()])


def better_strides(image: Example) -> tuple[int, ...] | None:
    """Channels last, for a row-major image that gains by it."""
    if not could_be_image(image) or not image.is_contiguous():
        return None
    gains = image.shape[1] >= _MIN_CHANNELS and math.prod(image.shape[2:]) > 1
    return tuple(make_channels_last_strides_for(image.shape)) if gains else None
