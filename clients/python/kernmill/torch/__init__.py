"""The back end behind `torch.compile(model, backend="kernmill")`.

>>> model = torch.compile(model, backend="kernmill")
>>> y = model(x)
>>> print(kernmill.torch.report())

PyTorch traces a model into ATen graphs, with `_decompositions`, and `_saved` splits a training step. Each
graph is then translated (`_translation`), cut into segments (`_schedule`) and written as workloads
(`_workload`), whose plans (`_plan`) a generated function calls (`_host`). `_step` gives autograd both passes.
Fusion, layouts and memory within a plan are the daemon's.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._guards import TracingContext

from kernmill._errors import ArgumentError
from kernmill._runner import Options, checked_tag
from kernmill.torch._attention import keep_attention_whole
from kernmill.torch._compiler import CompiledGraph
from kernmill.torch._daemon import current_daemon
from kernmill.torch._decompositions import decompositions
from kernmill.torch._nodes import tensors_in
from kernmill.torch._report import Report, report
from kernmill.torch._resize import keep_resizes_whole
from kernmill.torch._saved import partition
from kernmill.torch._step import training_step

__all__ = ["Report", "backend", "report"]

_OPTIONS = ("tune", "budget_s", "max_scratch_bytes", "tag")
# The runner replays CUDA graphs in any mode, so a mode decides only whether the first call waits for tuning.
_MODES = {
    "default": "background",
    "reduce-overhead": "background",
    "max-autotune": "wait",
    "max-autotune-no-cudagraphs": "wait",
}
# Once the forward pass has run, its saved tensors may leave the daemon no memory to validate kernels in.
_EARLY_BACKWARD = {name: True for name in ["force_non_lazy_backward_lowering"] if hasattr(config, name)}


def backend(
    graph: Any, inputs: list[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    """`options` are those of `Client.compile`, but for `device`, which the tensors decide, and a `tag`."""
    settings = _settings(mode or "default", options or {})
    daemon = current_daemon(checked_tag((options or {}).get("tag")))
    unfinished: list[CompiledGraph] | None = []

    def compile_graph(module: Any, _: list[Any], *, is_backward: bool = False) -> CompiledGraph:
        _keep_saved_tensors()
        compiled = CompiledGraph(module, daemon, settings, is_backward=is_backward)
        if unfinished is None:  # PyTorch has put the backward pass off until its first run.
            compiled.finish()
        else:
            unfinished.append(compiled)
        return compiled

    keep_resizes_whole(graph)
    keep_attention_whole(graph)
    is_training = torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(inputs))
    trace = aot_autograd(
        fw_compiler=compile_graph,
        bw_compiler=partial(compile_graph, is_backward=True),
        partition_fn=partition,
        decompositions=decompositions(is_training=is_training),
        keep_inference_input_mutations=True,
    )
    with config.patch(_EARLY_BACKWARD):
        function = trace(graph, inputs)
    passes, unfinished = unfinished or [], None
    for each in passes:
        each.finish()
    return training_step(function, passes[0], passes[1], inputs) if len(passes) == 2 else function


def _settings(mode: str, options: Mapping[str, Any]) -> Options:
    if mode not in _MODES:
        raise ArgumentError(f"the kernmill back end has no mode `{mode}`; it has {', '.join(_MODES)}")
    for name in options:
        if name not in _OPTIONS:
            raise ArgumentError(f"the kernmill back end has no option `{name}`; it has {', '.join(_OPTIONS)}")
    tune = options.get("tune", _MODES[mode])
    limits = options.get("budget_s"), options.get("max_scratch_bytes")
    # Dynamo compiles a graph anew when this mode changes.
    return Options("auto", tune, *limits, frozen=torch.are_deterministic_algorithms_enabled()).checked()


def _keep_saved_tensors() -> None:
    """Plans never overwrite them. Unless it is told so, PyTorch refuses `retain_graph=True`."""
    metadata = getattr(TracingContext.try_get(), "fw_metadata", None)
    if metadata is not None and metadata.bw_donated_idxs:
        metadata.bw_donated_idxs.clear()


# An installed package names the back end in its metadata, but one that is only on the path has none.
if "kernmill" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="kernmill")
