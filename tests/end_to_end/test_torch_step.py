"""A compiled training step keeps autograd's rules. NumPy runs the workloads."""

import copy
import gc
import weakref

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from torch._dynamo import compiled_autograd  # noqa: E402
from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import kernmill.torch  # noqa: E402
from torch_checks import assert_same, compiled  # noqa: E402

pytestmark = pytest.mark.usefixtures("asked")

OURS = "KernmillStepBackward"


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def layer(x, w):
    return (x @ w).tanh()


def test_outputs_that_are_constant_or_unused_and_gradients_of_any_strides():
    def heads(x, w, scale):
        hidden = layer(x, w)
        return hidden.argmax(1), hidden * scale, (hidden * 3).detach(), hidden.exp()

    x, w, scale = torch.randn(3, 4), leaf(4, 5), leaf(5)
    found, expected = compiled(heads)(x, w, scale), heads(x, w, scale)
    assert [each.grad_fn and each.grad_fn.name() for each in found] == [None, OURS, None, OURS]
    for given in torch.randn(5, 3).T, torch.ones(()).expand(3, 5):
        gradients = [
            torch.autograd.grad(each[1], (w, scale), given, retain_graph=True) for each in (found, expected)
        ]
        assert_same(*gradients)


def test_a_second_backward_pass_needs_retain_graph():
    loss = compiled(layer)(leaf(3, 4), leaf(4, 5)).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@pytest.mark.parametrize("changed", ["argument", "result"])
def test_a_change_to_a_saved_tensor_is_noticed(changed):
    x = torch.randn(4)
    y = compiled(lambda x, w: (x * w).sum(0, keepdim=True).exp())(x, leaf(4))
    assert y.grad_fn.name() == OURS
    with torch.no_grad():
        (x if changed == "argument" else y).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_an_update_by_a_plan_is_noticed_by_others_who_saved_the_tensor():
    def count(x, calls):
        calls.add_(1)
        return x.sin()

    x, calls = leaf(4), torch.zeros(4)
    earlier = (x * calls).sum()
    assert compiled(count)(x, calls).grad_fn.name() == OURS
    assert calls.tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_the_graph_behind_an_input_without_a_gradient_is_not_entered():
    source, w = leaf(4), leaf(4)
    hidden = source.exp()
    compiled(lambda x, w: (x.detach() * w).sum())(hidden, w).backward()
    hidden.sum().backward()
    assert_same((source.grad, w.grad), (hidden, hidden))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # PyTorch runs the second, with real views.
def test_a_result_that_is_a_view_can_be_updated_and_is_freed_without_the_collector(dtype):
    def project(x, w):
        y = (x @ w).exp()
        return y, (y.T @ x).view(-1)

    x, w = (torch.randn(shape, dtype=dtype).div(4).requires_grad_() for shape in [(3, 4), (4, 5)])
    ours = compiled(project)
    assert_same(*(torch.autograd.grad(each(x, w)[1].mul_(2).sum(), w) for each in (ours, project)))
    gc.disable()
    try:
        assert ours(x, w)[0].grad_fn.name() == OURS
        dropped = weakref.ref(ours(x, w)[0])
        assert dropped() is None
    finally:
        gc.enable()


def test_checkpoints_and_hooks_get_the_saved_tensors():
    ours, x, w, packed = compiled(layer), leaf(3, 4), leaf(4, 5), []
    expected = torch.autograd.grad(layer(x, w).sum(), (x, w))
    assert ours(x, w).grad_fn.name() == OURS
    with torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t) or t.clone(), lambda t: t):
        hooked = ours(x, w)
    assert packed
    for y in hooked, checkpoint(ours, x, w, use_reentrant=False):
        assert_same(torch.autograd.grad(y.sum(), (x, w)), expected)


def test_autocast_does_not_reach_what_pytorch_runs_of_a_traced_pass():
    def mixed(bias, x, w):
        with torch.autocast("cpu", enabled=False):
            return torch.addbmm(bias, x, w)

    inputs = leaf(3, 5), leaf(2, 3, 4), leaf(2, 4, 5)
    kernmill.torch.report(reset=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = compiled(mixed)(*inputs)
    assert y.grad_fn.name() == OURS
    assert "addbmm" in {name for name, _ in kernmill.torch.report().pytorch}
    assert_same(y, mixed(*inputs))


def test_a_gradient_of_a_gradient_is_refused():
    x = leaf(4)
    (gradient,) = torch.autograd.grad(compiled(lambda x: x.sin() * 2)(x).sum(), x, create_graph=True)
    assert_same(gradient, 2 * x.cos())
    with pytest.raises(RuntimeError, match="double backward"):
        (gradient + x).sum().backward()


def test_deterministic_mode_must_start_before_the_forward_pass():
    loss = compiled(layer)(leaf(3, 4), leaf(4, 5)).sum()
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="deterministic mode"):
            loss.backward()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("covers_forward", [False, True])
def test_compiled_autograd(covers_forward):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Tanh()), torch.randn(3, 4)
    ours = compiled(twin := copy.deepcopy(model))
    model(x).sum().backward()
    y = ours(x)
    with compiled_autograd._enable(torch.compile(backend="eager", fullgraph=covers_forward)):
        (ours(x) if covers_forward else y).sum().backward()
    assert_same([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])


def update_an_input_that_has_a_gradient(x):
    y = x * 1
    return (lambda y: y.mul_(2).sin()), (y,)


def update_one_of_two_aliases(x):
    base = torch.ones(8)
    return (lambda x, a, b: x * a.add_(1) * b), (x, base[:4], base[2:6])


def return_a_view_of_an_input(x):
    return (lambda x: (x[1:], x.sin())), (x,)


def return_two_views_of_a_result(x):
    return (lambda x: (lambda y: (y[:2], y.view(2, 2)))(x.sin())), (x,)


@pytest.mark.parametrize(
    "case",
    [
        update_an_input_that_has_a_gradient,
        update_one_of_two_aliases,
        return_a_view_of_an_input,
        return_two_views_of_a_result,
    ],
)
def test_unusual_graphs_keep_pytorchs_node(case):
    x, outcomes = leaf(4), []
    for wrap in compiled, lambda function: function:
        function, arguments = case(x)
        results = torch.utils._pytree.tree_leaves(wrap(function)(*arguments))
        assert OURS not in [each.grad_fn.name() for each in results]
        outcomes.append((results, arguments, torch.autograd.grad(sum(each.sum() for each in results), x)))
    assert_same(*outcomes)


def test_a_tensor_subclass_keeps_pytorchs_node():
    pair = TwoTensor(torch.randn(4), torch.randn(4)).requires_grad_()
    compiled(lambda pair: pair.sin())(pair).sum().backward()
    assert_same((pair.grad.a, pair.grad.b), (pair.a.cos(), pair.b.cos()))
