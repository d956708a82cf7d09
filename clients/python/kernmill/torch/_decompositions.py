"""Which operators are traced as simpler ones.

Each is chosen by itself: one that Kernmill has, or that PyTorch runs faster than its parts, stays whole.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions

from kernmill.torch._nodes import DTYPES, tensors_in

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

_ALWAYS = """
    addmv addr aminmax binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    celu channel_shuffle count_nonzero deg2rad diag_embed elu_backward eye frac glu glu_backward hardshrink
    hardsigmoid_backward hardswish_backward hardtanh_backward heaviside huber_loss huber_loss_backward
    index_add index_copy index_fill isneginf isposinf leaky_relu_backward linalg_cross linalg_vector_norm
    log_sigmoid_backward log_sigmoid_forward logaddexp logaddexp2 logit logit_backward logsumexp mish
    mish_backward mse_loss mse_loss_backward nan_to_num nansum nll_loss2d_forward nll_loss_forward norm
    pixel_shuffle pixel_unshuffle rad2deg reflection_pad1d_backward reflection_pad2d_backward
    reflection_pad3d_backward rot90 sinc smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward softplus_backward softshrink special_entr special_xlog1py stack std std_mean
    take threshold threshold_backward unsafe_split unsafe_split_with_sizes xlogy
    alias_copy expand_copy permute_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy
    unsqueeze_copy view_copy
    _prelu_kernel _prelu_kernel_backward _safe_softmax _softmax_backward_data _log_softmax_backward_data
    _unsafe_masked_index _unsafe_masked_index_put_accumulate _weight_norm_interface
    _fused_rms_norm _fused_rms_norm_backward native_dropout_backward native_group_norm_backward
    native_layer_norm_backward
    native_batch_norm batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward _native_batch_norm_legit _native_batch_norm_legit_functional
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
"""
# The partitioner saves the result of an operator that it does not know to be cheap. Of a softmax in parts it
# keeps a number or two for each row, and these views it knows by other names.
_IN_TRAINING = "_softmax _log_softmax detach transpose _unsafe_view"
_FOR_EACH = """
    abs add addcdiv addcmul ceil clamp_max clamp_min cos div erf exp expm1 floor lerp log log1p mul neg
    pow reciprocal round rsqrt sigmoid sign sin sqrt sub tanh trunc
"""


def _nll_loss_backward(dy: Any, x: Any, target: Any, weight: Any, *rest: Any) -> Any:
    """PyTorch's own scatters into zeros, which costs one more tensor as large as the logits."""
    reduction, ignore_index, total_weight = rest
    axis = min(1, x.dim() - 1)
    scale = -dy / total_weight if reduction == 1 else -dy
    target = target.reshape(()) if x.dim() == 1 else target
    is_counted = target != ignore_index
    if weight is not None:
        scale = scale * torch.where(
            is_counted, torch.nn.functional.embedding(target * is_counted, weight[:, None])[..., 0], 0
        )
    classes = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.dim() - axis - 1))
    return torch.where(
        classes == target.unsqueeze(axis), torch.where(is_counted, scale, 0).unsqueeze(axis), 0
    )


def _for_each(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """An optimiser's operator over lists of tensors, as one operator for each."""
    count = next(len(each) for each in arguments if isinstance(each, list | tuple))
    rows = zip(
        *(each if isinstance(each, list | tuple) else [each] * count for each in arguments), strict=True
    )
    return [function(*row, **keywords) for row in rows]


def _for_each_table() -> Table:
    functions = {name: getattr(torch, name) for name in _FOR_EACH.split()} | {
        "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
        "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
        "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
        "copy": aten.copy.default,
        "zero": torch.zeros_like,
    }
    table: Table = {}
    for name, function in functions.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            has_packed_scalars = name.startswith("addc") and overload == "Tensor"
            if not overload.endswith("out") and not has_packed_scalars:
                table[getattr(packet, overload)] = partial(_for_each, function)
    return table


def _where_translatable(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """If PyTorch must run it, as in float64, it is faster whole."""

    def decompose(*arguments: Any, **keywords: Any) -> Any:
        tensors = tensors_in(arguments, keywords)
        if all(
            each.layout is torch.strided and (each.dtype in DTYPES or each.dim() == 0) for each in tensors
        ):
            return decomposition(*arguments, **keywords)
        return NotImplemented

    return decompose


@cache
def decompositions(*, is_training: bool) -> Table:
    names = (_ALWAYS + _IN_TRAINING * is_training).split()
    table = get_decompositions([getattr(aten, name) for name in names if hasattr(aten, name)])
    table |= dict.fromkeys(
        (aten.nll_loss_backward.default, aten.nll_loss2d_backward.default), _nll_loss_backward
    )
    return {
        operator: _where_translatable(function) for operator, function in (table | _for_each_table()).items()
    }
