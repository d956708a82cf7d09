"""PyTorch's products of 8-bit operands and of groups, through the back end, against float64."""

import pytest

torch = pytest.importorskip("torch")

import kernmill.torch  # noqa: E402

E4M3, E5M2, BF16 = torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16
M, N, K = 48, 256, 384
ENDS = [5, 5, 30, 41]


@pytest.fixture
def device(daemon, backend, monkeypatch):
    monkeypatch.setenv("KERNMILL_URL", daemon.url)
    torch.manual_seed(0)
    torch.compiler.reset()
    kernmill.torch.report(reset=True)
    with torch.device({"cuda": "cuda", "opencl": "cpu"}[backend]):
        yield
    assert not kernmill.torch.report().pytorch


def through_kernmill(function, *inputs):
    return torch.compile(function, backend="kernmill", options={"tune": "off"})(*inputs)


def assert_rounded(found, expected):
    """Off by little more than the rounding to bfloat16."""
    spread = expected.square().mean().sqrt().item()
    torch.testing.assert_close(found.double(), expected, rtol=2**-8, atol=spread * 2**-9)


def scales(*shape):
    return torch.rand(shape) + 0.5


def by_groups(x, w):
    parts = x.tensor_split(ENDS)
    return torch.cat(
        [part @ e.T for part, e in zip(parts, w, strict=False)] + [x.new_zeros(len(parts[-1]), N)]
    )


@pytest.mark.usefixtures("device")
def test_activations_are_quantised_and_multiplied_with_scales_by_row():
    def linear(x, w, w_scale, bias):
        scale = x.abs().amax(1, keepdim=True).float() / 256
        return torch._scaled_mm((x / scale).to(E5M2), w.T, scale, w_scale, bias, out_dtype=BF16)

    x, w, w_scale = torch.randn(M, K).clamp(-2, 2), torch.randn(N, K).to(E4M3), scales(1, N)
    bias = torch.randn(N, dtype=BF16)
    expected = (x * 128).to(E5M2).double() / 128 @ w.double().T * w_scale + bias
    assert_rounded(through_kernmill(linear, x, w, w_scale, bias), expected)


@pytest.mark.usefixtures("device")
def test_scales_by_block():
    def linear(x, w, x_scale, w_scale):
        return torch._scaled_mm(x, w.T, x_scale, w_scale.T, out_dtype=BF16)

    x, w = torch.randn(M, K).to(E4M3), torch.randn(N, K).to(E4M3)
    x_scale, w_scale = scales(K // 128, M).T, scales(N // 128, K // 128)
    left = x.double() * x_scale.repeat_interleave(128, 1)
    right = w.double() * w_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    assert_rounded(through_kernmill(linear, x, w, x_scale, w_scale), left @ right.T)


@pytest.mark.usefixtures("device")
def test_experts_whose_offsets_are_counted_on_the_device():
    def experts(x, w, counts):
        return torch._grouped_mm(x, w.mT, counts.cumsum(0, dtype=torch.int32)).relu().view(2, -1, N)

    x, w = torch.randn(M, K, dtype=BF16), torch.randn(len(ENDS), N, K, dtype=BF16)
    found = through_kernmill(experts, x, w, torch.tensor([0, *ENDS]).diff())
    assert_rounded(found, by_groups(x.double(), w.double()).relu().view(2, -1, N))


@pytest.mark.usefixtures("device")
def test_experts_of_8_bit_floats():
    def experts(x, w, x_scale, w_scale, ends):
        return torch._scaled_grouped_mm(x, w.mT, x_scale, w_scale, ends, out_dtype=BF16)

    x, w = torch.randn(M, K).to(E4M3), torch.randn(len(ENDS), N, K).to(E4M3)
    x_scale, w_scale = scales(M), scales(len(ENDS), N)
    found = through_kernmill(experts, x, w, x_scale, w_scale, torch.tensor(ENDS, dtype=torch.int32))
    assert_rounded(found, by_groups(x.double() * x_scale[:, None], w.double() * w_scale[..., None]))


@pytest.mark.usefixtures("device")
def test_sums_of_integers_are_exact_past_float32():
    x, w = (torch.randint(100, 128, (rows, 2048), dtype=torch.int8) for rows in (M, N))
    found = through_kernmill(lambda x, w: torch._int_mm(x, w.T), x, w)
    assert found.min() > 2**24
    assert torch.equal(found.double(), x.double() @ w.double().T)
