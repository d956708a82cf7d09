"""The `kernmill` package on PyTorch's tensors, which it reads through DLPack's exchange API."""

import pytest

import kernmill
from workloads import scaling

torch = pytest.importorskip("torch")

X = torch.arange(24.0).view(4, 6)
GRAPH = {
    "op": "graph",
    "inputs": {"w": {"shape": [6], "dtype": "bfloat16"}, "unread": [1], "x": [4, 6]},
    "nodes": [
        {"name": "product", "op": "elementwise", "inputs": {"a": "x", "b": "w"}, "expr": "a * b"},
        {"name": "sum", "op": "reduce", "inputs": {"x": "product"}},
    ],
    "outputs": {"product": "product", "total": "sum"},
}


class WithoutExchangeApi(torch.Tensor):
    """As tensors are before PyTorch 2.10."""

    __dlpack_c_exchange_api__ = None


@pytest.fixture
def triple(daemon):
    return kernmill.Client(daemon.url).compile(scaling(3), tune="off")


def test_results_are_ordinary_tensors(daemon):
    kernel = kernmill.Client(daemon.url).compile(GRAPH, tune="off")
    w = torch.nn.Parameter(torch.arange(6).bfloat16())
    (product, total), (again, _) = kernel(w, None, X), kernel(w, None, X + 1)
    for found, expected in (product, X * w), (total, (X * w).sum()), (again, (X + 1) * w):
        assert (type(found), found.requires_grad) == (torch.Tensor, False)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert product.resize_(100).shape == (100,)


@pytest.mark.parametrize("kind", [torch.Tensor, WithoutExchangeApi])
@pytest.mark.parametrize(
    "x",
    [
        X,
        X.T.contiguous().T,
        X[0].expand(4, 6),
        torch.arange(25.0)[1:].view(4, 6),
        torch.complex(X, X).conj().imag,
    ],
    ids=["dense", "transposed", "expanded", "misaligned", "lazily negated"],
)
def test_a_tensor_on_the_host_may_lie_in_any_way(triple, x, kind):
    assert torch.equal(triple(x.as_subclass(kind)), 3 * x)


def test_the_first_array_decides_the_library(triple):
    out = torch.empty(4, 6)
    assert triple(X.numpy(), out=out) is out
    assert torch.equal(out, 3 * X)
    assert not isinstance(triple(X.numpy()), torch.Tensor)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.double(), "`x` is float64"),
        (X.view(6, 4), r"`x` has shape \[6, 4\]"),
        (X.to_sparse(), "`x` is not a strided tensor"),
        (X.to("meta"), "`x` is n(ot|either) .*on the host"),
    ],
    ids=["dtype", "shape", "sparse", "meta"],
)
def test_a_tensor_that_does_not_fit_is_refused(triple, x, message):
    with pytest.raises(kernmill.ArgumentError, match=message):
        triple(x)


def test_a_function_takes_python_numbers_and_need_not_tune(daemon, monkeypatch):
    monkeypatch.setattr(kernmill._operators, "_client", lambda: kernmill.Client(daemon.url))
    assert torch.equal(kernmill.elementwise("s * x + n", s=0.5, x=X, n=3, tune="off"), X / 2 + 3)
    compiles = daemon.compiles()
    assert (
        kernmill.elementwise("s * x + n", s=2.0, x=X.numpy(), n=-1, tune="off") == 2 * X.numpy() - 1
    ).all()
    assert daemon.compiles() == compiles
    assert not daemon.get("/v1/jobs?state=running,queued")["jobs"]


def test_an_input_may_be_a_part_of_a_vector(daemon):
    workload = {"op": "elementwise", "inputs": {"a": [6], "b": [6]}, "expr": "a - b"}
    run, whole = (
        kernmill.Client(daemon.url).compile(workload, tune="off")._runner.run,
        X.flatten().square()[2:],
    )
    assert torch.equal(run((16, 3), (), {}, whole)[0], whole[16:] - whole[3:9])
    for start, given in (17, whole), (-1, whole), (2**64, whole), (0, whole[::2]), (0, X):
        with pytest.raises(kernmill.ArgumentError, match="`a` does not lie within a dense vector"):
            run((start, 0), (), {}, given)
    with pytest.raises(kernmill.ArgumentError, match="float16"):
        run((0, 0), (), {}, whole.half())
