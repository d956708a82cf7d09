"""What the back end adds to an ATen graph. PyTorch runs all of it but `dropout`, and can run that too."""

from typing import Any

import torch

_library = torch.library.Library("kernmill", "FRAGMENT")
_library.define("dropout(Tensor x, float p, Tensor seed) -> (Tensor, Tensor)")
_library.impl("dropout", lambda x, p, seed: torch.native_dropout(x, p, True), "CompositeExplicitAutograd")


def draw_seeds(count: int, device: Any) -> Any:
    """From PyTorch's generator, which a user's CUDA graph advances at each replay."""
    return torch.randint(2**62, (count,), device=device).unbind()


def scalar_on(scalar: Any, dtype: Any, device: Any) -> Any:
    """A fill needs no copy from the host, so it neither waits for the GPU nor breaks a capture."""
    if isinstance(scalar, torch.Tensor) and scalar.device == device:
        return scalar.to(dtype)
    return torch.full(
        (), scalar.item() if isinstance(scalar, torch.Tensor) else scalar, dtype=dtype, device=device
    )


def no_elements(shape: Any, strides: Any, dtype: Any, device: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def parts_of(whole: Any, sizes: list[int]) -> Any:
    """As slices within a plan, they would give each of many like layers regions of its own."""
    return whole.contiguous().unsafe_split_with_sizes(sizes)


def index_put_(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """Nothing else reads the old `x`, so unlike ATen's own it is no barrier in the graph's order."""
    return torch.ops.aten.index_put_.default(x, indices, values, accumulate)


# They do no work that the model asked for.
HELPERS = (draw_seeds, scalar_on, no_elements, parts_of)
