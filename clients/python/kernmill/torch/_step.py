"""Joins the two passes of a training step into one node of autograd's graph.

AOTAutograd's own node serves every kind of graph, and walks over all arguments and saved tensors several
times in Python. For a network of small layers that takes as long as the GPU's work. This one serves only the
usual kind: plain tensors of fixed sizes, results that alias nothing, and updates that the plans write.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._autograd import _top_saved_tensors_default_hooks as saved_tensor_hooks
from torch._dynamo import compiled_autograd, config
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput, TangentAOTInput
from torch._functorch._aot_autograd.runtime_wrappers import AOTDispatchAutograd
from torch._functorch._aot_autograd.schemas import OutputType
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from kernmill.torch._compiler import CompiledGraph
from kernmill.torch._nodes import Node, example_of, is_tensor, is_view
from kernmill.torch._sizes import symbols_in

# A later release may give its node more duties, so it keeps that node until this one is tested with it.
_IS_KNOWN_RELEASE = (2, 11) <= torch.__version__ < (2, 14)


def training_step(
    general: Callable[..., Any], forward: CompiledGraph, backward: CompiledGraph, inputs: list[Any]
) -> Callable[..., Any]:
    """`general` is AOTAutograd's function of these two passes, which serves what a `_Step` cannot."""
    context = torch._guards.TracingContext.try_get()
    # DistributedDataParallel first calls a graph with fake tensors. Hooks may be traced into the passes.
    if not _IS_KNOWN_RELEASE or not context or context.fakify_first_call or saved_tensor_hooks(True):
        return general
    if not _is_usual(context.fw_metadata, forward.module.graph, backward.module.graph, len(inputs)):
        return general
    step = _Step(general, context.fw_metadata, forward, backward)
    return step.run if step.differentiable else general


def _is_usual(metadata: Any, forward: Any, backward: Any, inputs: int) -> bool:
    """Tensor subclasses, aliased inputs, effects and updates outside the graph all show in descriptors."""
    arguments, results = forward.find_nodes(op="placeholder"), _results_of(forward)
    outputs = metadata.num_outputs
    tangents = backward.find_nodes(op="placeholder")[len(results) - outputs :]
    return (
        [node.meta.get("desc") for node in arguments] == list(map(PlainAOTInput, range(inputs)))
        and forward.output_node().meta.get("desc", [])[:outputs] == list(map(PlainAOTOutput, range(outputs)))
        and [node.meta.get("desc") for node in tangents]
        == [TangentAOTInput(PlainAOTOutput(i)) for i in _differentiable_outputs(metadata)]
        and all(isinstance(node, torch.fx.Node) and is_tensor(node) for node in (*arguments, *results))
        and not symbols_in([example_of(node) for node in (*arguments, *results)])
        and all(
            info.output_type in (OutputType.non_alias, OutputType.unsafe_view_alias)
            for info in metadata.output_info
        )
        and not metadata.num_intermediate_bases
        and not metadata.num_tensors_saved_with_no_vc_check
        and not metadata.indices_of_inputs_that_requires_grad_with_mutations_in_bw
        and metadata.grad_enabled_mutation is None
    )


def _results_of(graph: Any) -> list[Node]:
    return list(graph.output_node().args[0])


def _differentiable_outputs(metadata: Any) -> list[int]:
    return [position for position, info in enumerate(metadata.output_info) if info.requires_grad]


class _Step:
    def __init__(
        self, general: Callable[..., Any], metadata: Any, forward: CompiledGraph, backward: CompiledGraph
    ) -> None:
        self._general, self._forward, self._backward = general, forward, backward
        # A backward pass must not enter the graph behind an input that gets no gradient from this one.
        gradients = _results_of(backward.module.graph)
        self.differentiable = [
            position
            for position, info in enumerate(metadata.input_info)
            if info.requires_grad and (info.is_leaf or gradients[position] is not None)
        ]
        self._updated = metadata.mutated_graph_handled_indices_seen_by_autograd
        self._outputs = metadata.num_outputs
        self._constant_outputs = [i for i, info in enumerate(metadata.output_info) if not info.requires_grad]
        self._views = [i for i, node in enumerate(_results_of(forward.module.graph)) if is_view(node)]
        self._tangents = list(
            zip(_differentiable_outputs(metadata), metadata.subclass_tangent_meta, strict=True)
        )
        self._is_deterministic = torch.are_deterministic_algorithms_enabled()

    def run(self, *arguments: Any) -> Any:
        if (
            not torch.is_grad_enabled()
            or torch._C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or compiled_autograd.compiled_autograd_enabled
            or config.compiled_autograd
        ):
            return self._general(*arguments)
        increment_version([arguments[i] for i in self._updated])
        return _apply(self, list(arguments), *[arguments[i] for i in self.differentiable])

    def forward(self, context: Any, arguments: list[Any]) -> tuple[Any, ...]:
        with torch._C._DisableAutocast():
            results = list(self._forward(arguments))
        # A saved view of an output would keep this node alive, and a view as an output could not be updated.
        for position in self._views:
            if (view := results[position])._is_view():
                is_saved = position >= self._outputs
                results[position] = (
                    view.detach() if is_saved else torch.ops.aten._unsafe_view(view, view.shape)
                )
        context.step = self
        context.save_for_backward(*results[self._outputs :])
        context.mark_non_differentiable(*[results[i] for i in self._constant_outputs])
        context._materialize_non_diff_grads = False
        return tuple(results[: self._outputs])

    def arguments_of_backward(self, context: Any, gradients: tuple[Any, ...]) -> list[Any]:
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError("a compiled backward pass cannot run inside a transform of torch.func")
        if torch.are_deterministic_algorithms_enabled() and not self._is_deterministic:
            raise RuntimeError(
                "this backward pass runs in deterministic mode, but its forward pass was compiled outside it"
            )
        as_traced = AOTDispatchAutograd.process_runtime_tangent
        arguments = [*context.saved_tensors, *[as_traced(gradients[i], how)[0] for i, how in self._tangents]]
        context.maybe_clear_saved_tensors()  # So that the pass releases each after its last use.
        return arguments

    def backward(self, arguments: list[Any]) -> tuple[Any, ...]:
        with torch._C._DisableAutocast():
            gradients = self._backward(arguments)
        return tuple([gradients[i] for i in self.differentiable])


class KernmillStep(torch.autograd.Function):  # type: ignore[misc]
    """Users see its name in a result's `grad_fn`, and in profiles."""

    @staticmethod
    def forward(context: Any, step: _Step, arguments: list[Any], *_: Any) -> tuple[Any, ...]:
        return step.forward(context, arguments)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        arguments = context.step.arguments_of_backward(context, gradients)
        if not torch.is_grad_enabled():
            return None, None, *context.step.backward(arguments)
        # Under `create_graph` the gradients must not pass for constants, even where the arguments do.
        anchor = torch.empty(0, requires_grad=True)
        return None, None, *KernmillGradients.apply(context.step, anchor, *arguments)


class KernmillGradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, step: _Step, anchor: Any, *arguments: Any) -> tuple[Any, ...]:
        return step.backward(list(arguments))

    @staticmethod
    def backward(*_: Any) -> None:
        raise RuntimeError("torch.compile does not support double backward")


# Function.apply first looks at each argument for torch.func's sake, which `_Step.run` has ruled out.
_apply = super(torch.autograd.Function, KernmillStep).apply
