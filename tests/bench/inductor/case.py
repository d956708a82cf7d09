"""A step of a model or of a block, and how its results are judged."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

Call = Callable[..., Any]
Step = Callable[[], list[Tensor]]

# Another order of summing is no fault, so our error may be this many times the worst peer's.
ERROR_RATIO = 4
# It may always be this large, since a peer may be exact by luck.
ERROR_FLOOR = 2e-4


@dataclass
class Case:
    """`call(model, *inputs)` gives a tensor or a tuple of them. Training differentiates the first."""

    model: nn.Module
    inputs: tuple[Tensor, ...]
    call: Call = lambda model, *inputs: model(*inputs)
    trains: bool = False
    autocast: torch.dtype | None = None
    # Gives the true result, where the case cannot run in float32.
    exact: Call | None = None
    # Other eager ways to the same result, which count as peers.
    rivals: dict[str, Call] = field(default_factory=dict)

    def step(self, call: Call) -> Step:
        """It gives the results and then the gradients, and may be captured after its first run."""
        leaves = [tensor for tensor in (*self.model.parameters(), *self.inputs) if tensor.requires_grad]
        device, cotangents = self.inputs[0].device.type, []

        def run() -> list[Tensor]:
            autocast = torch.autocast(device, self.autocast, self.autocast is not None, cache_enabled=False)
            with torch.set_grad_enabled(self.trains), autocast:
                out = call(self.model, *self.inputs)
            results = list(out) if isinstance(out, tuple) else [out]
            if not self.trains:
                return results
            if not cotangents:
                # Every dtype holds the same numbers.
                numbers = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).bfloat16()
                cotangents.append(numbers.to(results[0]))
            gradients = torch.autograd.grad(results[0], leaves, cotangents, allow_unused=True)
            return [tensor.detach() for tensor in (*results, *gradients) if tensor is not None]

        return run

    def outcome(self, step: Step) -> list[Tensor]:
        """What a step gives, and what it adds to the model's buffers, which are then put back."""
        saved = [(buffer, buffer.clone()) for buffer in self.model.buffers() if buffer.is_floating_point()]
        parts = step() + [buffer.float() - old.float() for buffer, old in saved]
        for buffer, old in saved:
            buffer.copy_(old)
        return parts

    def exact_outcome(self) -> list[Tensor]:
        if self.exact:
            return self.step(self.exact)()
        inputs = [
            x.detach().float().requires_grad_(x.requires_grad) if x.is_floating_point() else x
            for x in self.inputs
        ]
        wide = replace(self, model=copy.deepcopy(self.model).float(), inputs=tuple(inputs), autocast=None)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return wide.outcome(wide.step(self.call))


def errors(found: list[Tensor], exact: list[Tensor]) -> Tensor:
    """One for each part, relative. A part that is nearly zero counts as a hundredth of the usual size."""
    sizes = torch.stack([part.square().mean().sqrt() for part in exact])
    distances = [(a.float() - b).square().mean().sqrt() for a, b in zip(found, exact, strict=True)]
    return torch.stack(distances) / (sizes + sizes[sizes > 0].median() / 100)


def is_right(ours: Tensor, peers: list[Tensor]) -> bool:
    """A later part may also have the peers' usual error: they are nearly exact where they decline tf32."""
    worst = torch.stack(peers).nan_to_num(0).amax(0)
    allowed = (ERROR_RATIO * worst).clamp(min=ERROR_FLOOR)
    allowed[1:] = allowed[1:].clamp(min=worst.median())
    return bool((ours <= allowed).all())
