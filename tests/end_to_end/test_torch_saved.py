"""What a training step saves between its passes, and when it releases that. NumPy runs the workloads."""

import copy
from itertools import pairwise

import pytest

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

from torch.utils.checkpoint import checkpoint  # noqa: E402

from kernmill.torch import _recomputation, _schedule  # noqa: E402
from torch_checks import assert_same, check_training, compiled, left_to_pytorch, operators_of  # noqa: E402

pytestmark = pytest.mark.usefixtures("asked")


def test_images_are_saved_with_their_channels_last_and_released_in_segments(asked, monkeypatch):
    monkeypatch.setattr(_schedule, "_MIN_SEGMENT_BYTES", 0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1)]
    check_training(
        nn.Sequential(*layers, nn.Upsample(scale_factor=2, mode="bilinear")), torch.randn(2, 3, 8, 8)
    )
    forward = next(workload for workload in asked if "resize" in operators_of(workload))
    assert {"dtype": "int16", "strides": [72, 1, 24, 8]}.items() <= next(
        each for each in forward["outputs"].values() if each.get("dtype") == "int16"
    ).items()
    assert len(asked) > 2
    assert not left_to_pytorch()


class Fork(nn.Module):
    """Two convolutions read one saved image."""

    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        return self.left(x) * self.right(x)


@pytest.mark.parametrize("recomputed_share", [0, 1])
def test_images_pass_between_plans_with_their_channels_last(asked, monkeypatch, recomputed_share):
    monkeypatch.setattr(_recomputation, "_MIN_BYTES", 0)
    monkeypatch.setattr(_recomputation, "_MOST_OF_SAVED", recomputed_share)
    monkeypatch.setattr(_schedule, "_MIN_SEGMENT_BYTES", 0)
    check_training(nn.Sequential(Stages(functional.relu), Fork()), torch.randn(4, 8, 16, 16))
    backward = [each for each in asked if "conv2d" not in operators_of(each)]
    assert len(backward) > 3
    images = [x for each in backward for x in each["inputs"].values() if x["shape"] == [4, 8, 8, 8]]
    assert sum(x["strides"][1] != 1 for x in images) == 1, "only the caller's gradient is row-major"
    for workload in backward:
        for output in workload["outputs"].values():
            assert not isinstance(output["value"], str), "a plan copies a saved tensor"
            assert output["dtype"] != "bool", "a mask is made a plan too early"


def test_the_statistics_of_many_norms_are_saved_as_one_tensor(asked):
    widths = [4, 8] * 9
    layers = [nn.Sequential(nn.Conv2d(a, b, 1), nn.BatchNorm2d(b), nn.Tanh()) for a, b in pairwise(widths)]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape) or x, lambda x: x):
        check_training(nn.Sequential(*layers), torch.randn(3, 4, 5, 5))
    assert sum(len(shape) == 1 and shape[0] >= 2 * sum(widths[1:]) for shape in saved) == 1
    assert not any("slice" in operators_of(workload) for workload in asked)
    assert not left_to_pytorch()


class Stages(nn.Module):
    """The activations after its first two norms follow from one saved image, and the third's from two."""

    def __init__(self, activation):
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)) for _ in range(4))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        first, second, third, last = self.layers
        x = functional.max_pool2d(self.activation(first(x)), 2)
        return last(self.activation(third(self.activation(second(x))) + x))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("activation", [functional.relu, functional.silu])
def test_the_largest_activations_are_computed_again(monkeypatch, activation, layout):
    monkeypatch.setattr(_recomputation, "_MIN_BYTES", 0)
    model, x = Stages(activation).to(memory_format=layout), torch.randn(4, 8, 16, 16).to(memory_format=layout)
    tangent, parameters = torch.randn(4, 8, 8, 8), list(model.parameters())
    expected = torch.autograd.grad(model(x), parameters, tangent)

    def images_saved(share):
        monkeypatch.setattr(_recomputation, "_MOST_OF_SAVED", share)
        torch.compiler.reset()
        y = compiled(model)(x)
        heights = [each.shape[2] for each in y.grad_fn.saved_tensors if each.dim() == 4]
        assert_same(torch.autograd.grad(y, parameters, tangent), expected, 1e-3)
        return heights.count(16), heights.count(8)

    large, small = images_saved(0)
    assert images_saved(0.1) == (large, small - 1)
    assert images_saved(1) == (large - 1, small - 1)
    assert not left_to_pytorch()


def test_an_activation_is_computed_again_with_the_bias_that_it_had(monkeypatch):
    monkeypatch.setattr(_recomputation, "_MIN_BYTES", 0)
    monkeypatch.setattr(_recomputation, "_MOST_OF_SAVED", 1)
    model, x = Stages(functional.relu), torch.randn(4, 8, 16, 16)
    twin, tangent = copy.deepcopy(model), torch.randn(4, 8, 8, 8)
    for each, call in (model, compiled(model)), (twin, twin):
        y = call(x)
        nn.init.ones_(each.layers[0][1].bias)
        y.backward(tangent)
    assert_same([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()], 1e-3)


class Tally(torch.autograd.Function):
    """Its gradient is scaled by one tensor that it keeps, and summed into another."""

    @staticmethod
    def forward(context, x, scale, total):
        context.scale = scale
        context.save_for_backward(total)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        context.saved_tensors[0].add_(gradient)
        return gradient * context.scale, None, None


@pytest.mark.parametrize("dynamic", [False, True])
def test_small_tensors_that_change_after_the_forward_pass_are_saved_as_they_are(dynamic):
    def gates(scale, total, x, *weights):
        return Tally.apply(sum(x * weight for weight in weights).sum(0), scale, total)

    x, outcomes = torch.randn(3, 8, requires_grad=True), []
    weights = [nn.Parameter(torch.randn(8)) for _ in range(70)]
    for each in compiled(gates, fullgraph=True, dynamic=dynamic), gates:
        scale, total = torch.ones(8), torch.ones(8)
        y = each(scale, total, x, *weights)
        scale.data.fill_(3)
        outcomes.append((torch.autograd.grad(y.sum(), (x, *weights)), total))
    assert_same(*outcomes)


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, mask: functional.scaled_dot_product_attention(x, x, x, attn_mask=mask),
        lambda x, mask: functional.scaled_dot_product_attention(x, x, x, attn_mask=mask.t()),
        lambda x, mask: x * torch.where(mask, 0.0, 2.0),
    ],
)
def test_the_backward_pass_sees_an_updated_input_as_it_was(masked):
    class Advancing(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(8, 8)
            self.register_buffer("mask", torch.ones(8, 8, dtype=torch.bool).tril())

        def forward(self, x):
            y = masked(self.project(x), self.mask)
            self.mask.fill_(True)
            return y

    check_training(Advancing(), 3 * torch.randn(2, 2, 8, 8))


@pytest.mark.parametrize("is_updated_inside", [False, True])
@pytest.mark.parametrize("part", [(slice(5), slice(4)), (slice(1, 6), slice(4)), (slice(2, 7), slice(4, 8))])
def test_a_mask_may_be_a_view_and_be_refilled_before_the_backward_pass(part, is_updated_inside):
    def attend(q, k, mask):
        y = functional.scaled_dot_product_attention(q, k, k, attn_mask=mask[1:4])
        if is_updated_inside:
            mask.logical_not_()
        return y

    q, k = (torch.randn(1, 1, length, 4, requires_grad=True) for length in (3, 4))
    gradients = []
    for function in (compiled(attend), attend):
        masks = torch.arange(64).view(8, 8) % 3 > 0
        y = function(q, k, masks[part])
        masks.fill_(True)
        gradients.append(torch.autograd.grad(y.square().sum(), (q, k)))
    assert_same(*gradients)


def test_a_cut_for_memory_parts_no_product_from_its_epilogue(asked, monkeypatch):
    monkeypatch.setattr(_schedule, "_MIN_SEGMENT_BYTES", 0)

    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.up, self.down = (nn.Linear(16, 16, bias=False) for _ in range(3))

        def forward(self, x):
            return self.down(functional.silu(self.gate(x)) * self.up(x))

    check_training(nn.Sequential(Gated(), Gated()), torch.randn(4, 16))
    backward = [each for each in asked if any("sigmoid" in node.get("expr", "") for node in each["nodes"])]
    assert len(asked) > 4
    assert len(backward) == 2
    for workload in backward:
        gradient = next(node for node in workload["nodes"] if "sigmoid" in node.get("expr", ""))
        assert isinstance(gradient["inputs"]["a"], int), "its operand comes from another plan"


def test_a_checkpointed_block_repeats_its_dropout():
    def block(x):
        return functional.dropout(x.exp()).sin().asin()

    x = torch.full((64,), -2.0, requires_grad=True)
    y = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    assert 0 < y.count_nonzero() < 64
    assert_same(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_cross_entropy_saves_no_second_tensor_as_large_as_its_logits(asked):
    logits, labels = torch.randn(6, 50, requires_grad=True), torch.tensor([3, -100, 0, 49, 7, 7])
    found, expected = (
        f(logits, labels) for f in (compiled(functional.cross_entropy), functional.cross_entropy)
    )
    assert_same(torch.autograd.grad(found, logits), torch.autograd.grad(expected, logits))
    assert_same(found, expected)
    forward = next(workload for workload in asked if "gather" in operators_of(workload))
    assert all(each["strides"] != [50, 1] for each in forward["outputs"].values())
    assert (
        next(node for node in forward["nodes"] if node["op"] == "gather")["inputs"]["x"] in forward["inputs"]
    )


def test_the_logits_are_released_before_their_layers_gradients_are_made(asked, monkeypatch):
    class Head(nn.Linear):
        def forward(self, x):
            return functional.cross_entropy(super().forward(x), torch.arange(6))

    monkeypatch.setattr(_schedule, "_MIN_SEGMENT_BYTES", 0)
    check_training(Head(4, 50), torch.randn(6, 4))
    [_, of_logits, *of_layer] = map(operators_of, asked)
    assert not {"matmul", "dense"} & set(of_logits)
    assert {"matmul", "dense"} & set(of_layer[0])


@pytest.mark.parametrize(("shape", "dynamic"), [((3, 4), False), ((2, 3, 4), True)])
@pytest.mark.parametrize(("words", "pads"), [(1027, 1), (1028, 0)])
def test_the_gradient_of_an_odd_vocabulary_is_padded_once(asked, words, pads, shape, dynamic):
    check_training(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, words)), torch.randn(shape), dynamic=dynamic)
    assert sum(operators_of(workload).count("pad") for workload in asked) == pads
    assert not left_to_pytorch()
