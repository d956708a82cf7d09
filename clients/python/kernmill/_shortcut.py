"""The commonest call, in as few steps as Python allows: a small kernel runs for less time than its call."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from kernmill._plan import ALIGNMENT, Array, Buffer

# Takes a call's positional arguments, and returns what the call does. Or it returns None, having done
# nothing, and leaves it to the full path to handle them or to say what is wrong.
Shortcut = Callable[[tuple[Array, ...]], Any]


def torch_shortcut(
    buffers: Sequence[Buffer],
    places: Sequence[int],
    example: tuple[Array, ...],
    stream: Callable[[], int],
    launch: Callable[[list[int], int], None],
) -> Shortcut | None:
    """For calls like the example, which has run: PyTorch tensors on one device, with outputs to allocate.
    `places` has each input buffer's place among them. New tensors are aligned and overlap nothing, so
    there is no shortcut for a plan that writes to a given one. Nor is there one for views."""
    roles = [buffer.role for buffer in buffers]
    if "inout" in roles or "input" not in roles or any(buffer.strides for buffer in buffers):
        return None
    torch = sys.modules["torch"]
    plain, empty_like = (torch.Tensor, torch.nn.Parameter), torch.empty_like
    rows = [(index, b.shape, getattr(torch, b.dtype)) for index, b in enumerate(buffers)]
    given = [(index, shape, dtype, places[index]) for index, shape, dtype in rows if roles[index] == "input"]
    twins = {(shape, dtype): place for _, shape, dtype, place in given}
    made = [(*row, twins.get(row[1:])) for row in rows if roles[row[0]] != "input"]
    outputs = [index for index, role in enumerate(roles) if role == "output"]
    count, ordinal = len(example), example[given[0][-1]].get_device()

    def call(inputs: tuple[Array, ...]) -> Any:
        if len(inputs) != count:
            return None
        addresses = [0] * len(rows)
        for index, shape, dtype, place in given:
            tensor = inputs[place]
            if not (
                type(tensor) in plain
                and tensor.dtype is dtype
                and tensor.shape == shape
                and tensor.get_device() == ordinal
                and tensor.is_contiguous()
            ):
                return None
            addresses[index] = address = tensor.data_ptr()
            if address % ALIGNMENT:
                return None
        new = {}
        for index, shape, dtype, twin in made:
            # Most of an allocation's time goes to parsing its arguments.
            fresh = tensor.new_empty(shape, dtype=dtype) if twin is None else empty_like(inputs[twin])
            new[index], addresses[index] = fresh, fresh.data_ptr()
        launch(addresses, stream())
        return new[outputs[0]] if len(outputs) == 1 else tuple([new[index] for index in outputs])

    return call
