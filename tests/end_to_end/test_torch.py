"""torch.compile(backend="kernmill") on a device, and when things go wrong. CPU tensors run through OpenCL.

test_torch_translation.py checks more graphs, without compiling them.
"""

import copy
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib.metadata import EntryPoint

import pytest
import tomllib

import kernmill
from harness import PATIENCE_S, ROOT

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

import kernmill.torch  # noqa: E402


@pytest.fixture
def device(daemon, backend, monkeypatch):
    monkeypatch.setenv("KERNMILL_URL", daemon.url)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    torch.compiler.reset()
    kernmill.torch.report(reset=True)
    return {"cuda": "cuda", "opencl": "cpu"}[backend]


def compiled(function, **settings):
    return torch.compile(function, backend="kernmill", options={"tune": "off"}, **settings)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_quantised_weights_are_unpacked_by_the_product(device):
    def layers(x, packed, group_scales, w, scales):
        fields = torch.stack([packed >> 4, packed & 15], -1).view(64, -1, 32).to(x.dtype) - 8
        hidden = functional.linear(x, (fields * group_scales).view(64, 128))
        return torch._weight_int8pack_mm(hidden, w, scales)

    inputs = (
        torch.randn(2, 128),
        torch.randint(0, 256, (64, 64), dtype=torch.uint8),
        torch.rand(64, 4, 1) / 50,
        torch.randint(-128, 128, (48, 64), dtype=torch.int8),
        torch.rand(48) / 100,
    )
    assert_same(compiled(layers)(*(each.to(device) for each in inputs)).cpu(), layers(*inputs))
    assert not kernmill.torch.report().pytorch


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_step_writes_only_its_own_keys_into_a_large_cache(device, dynamic):
    def step(cache, keys, positions):
        cache[:, :, positions] = keys * 2
        return cache.sum(2)

    ours, cache = compiled(step, dynamic=dynamic), torch.randn(4, 8, 1024, 32, device=device)
    expected = cache.clone()
    for positions in [7], [-1], [1000, 0, 3], [5, 9]:
        inputs = torch.randn(4, 8, len(positions), 32, device=device), torch.tensor(positions, device=device)
        assert_same(ours(cache, *inputs), step(expected, *inputs))
        assert torch.equal(cache, expected)
    assert not kernmill.torch.report().pytorch
    assert "slice_scatter" not in kernmill.torch.report().kernmill


def test_shifted_windows_and_numbers_assigned_to_slices(device):
    def shift(x):
        regions = x.new_zeros(14, 14)
        regions[:7, :7], regions[7:, 11:] = 1, 2
        windows = x.view(2, 2, 2, 7, 7, 16).transpose(2, 3).reshape(2, 14, 14, 16)
        return functional.layer_norm(windows.roll((3, -17), (1, 2)) * regions[..., None].exp(), [16])

    x = torch.randn(392, 16, device=device)
    assert_same(compiled(shift)(x), shift(x))
    assert not kernmill.torch.report().pytorch


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.second = nn.Conv2d(4, 4, (1, 3), padding=(0, 1))
        for statistic in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(statistic, 0.5, 2)

    def forward(self, x):
        y = self.second(self.norm(self.first(x)).relu_())
        y += x
        return y.relu_()


def affine(x):
    """One kernel, which several tests share."""
    return x * 2 + 1


def test_a_models_requests_carry_its_tag(daemon, device, monkeypatch):
    x = torch.randn(4, device=device)
    monkeypatch.setenv("KERNMILL_TAG", f"{device}-process")
    torch.compile(affine, backend="kernmill", options={"tune": "off", "tag": f"{device}-model"})(x)
    assert daemon.get(f"/v1/manifest?tag={device}-model")["workloads"]
    assert not daemon.get(f"/v1/manifest?tag={device}-process")["workloads"]
    compiled(affine)(x)
    assert daemon.get(f"/v1/manifest?tag={device}-process")["workloads"]


def test_an_installed_package_names_the_back_end():
    project = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["kernmill"]
    assert EntryPoint("kernmill", target, "torch_dynamo_backends").load() is kernmill.torch.backend


def test_inference_at_any_batch(device):
    model = Block().eval().to(device, memory_format=torch.channels_last)
    fast = compiled(model)
    for batch in (2, 3):
        x = torch.randn(batch, 4, 6, 5, device=device).contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            found, expected = fast(x), model(x)
        assert_same(found, expected)
        assert found.stride() == expected.stride()
    report = kernmill.torch.report()
    assert report.kernmill == {"convolution": 4, "batch_norm": 2, "relu": 4, "add": 2}
    assert not report.pytorch


def test_a_training_step_has_the_same_gradients_and_statistics(device):
    model = nn.Sequential(nn.Conv2d(4, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()).to(device)
    twin, x = copy.deepcopy(model), torch.randn(2, 4, 6, 5, device=device)
    gradient = torch.randn(2, 8, 4, 3, device=device)
    for each in (compiled(model), twin):
        y = each(x)
        y.backward(gradient, retain_graph=True)
        y.backward(gradient)
    assert_same([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_same(model.state_dict(), twin.state_dict())
    assert not kernmill.torch.report().pytorch


def gates(x, *weights):
    """Its weights are so many and so small that a step saves them as one tensor. PyTorch reads the first."""
    return sum(x * weight for weight in weights[1:]).tanh() * weights[0].i0()


@pytest.mark.parametrize("trouble", ["none", "a hook's strides", "no daemon"])
def test_small_weights_are_read_from_one_saved_tensor(device, start, monkeypatch, trouble):
    inputs = [torch.randn(shape, device=device).div(3).requires_grad_() for shape in [(3, 8), *[8] * 33]]
    fast, saved = compiled(gates), []
    if trouble == "no daemon":
        monkeypatch.setenv("KERNMILL_URL", (gone := start()).url)
        gone.stop()
    with pytest.warns(RuntimeWarning, match="cannot reach") if trouble == "no daemon" else nullcontext():
        fast(*inputs)

    def restored(x):
        return torch.stack([x, x], -1)[..., 0] if trouble == "a hook's strides" else x

    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, restored):
        y = fast(*inputs)
    assert len(saved) <= 4
    assert max(saved) >= 33 * 8
    assert_same(*(torch.autograd.grad(each.sum(), inputs) for each in (y, gates(*inputs))))
    assert ("mul" in kernmill.torch.report().kernmill) == (trouble != "no daemon")


def test_a_growing_size_is_asked_for_a_few_times(device, daemon):
    append, cache = (
        compiled(lambda cache, row: torch.cat([cache, row * 2])),
        torch.zeros(16, 8, device=device),
    )
    before = daemon.get("/v1/stats")["misses"]
    for step in range(16):
        cache = append(cache, torch.full((1, 8), step / 2, device=device))
    assert cache[16:, 0].tolist() == list(range(16))
    assert daemon.get("/v1/stats")["misses"] - before <= 4
    assert not kernmill.torch.report().pytorch


def test_dropout_follows_pytorchs_generator(device):
    drop, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(4096, device=device)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first)
    assert not torch.equal(first, second)
    assert_same(first.unique().tolist(), [0.0, 4 / 3])
    assert 0.22 < (first == 0).float().mean() < 0.28
    assert kernmill.torch.report().kernmill == {"dropout": 1}


def test_results_are_ordinary_tensors_on_any_thread_and_the_profiler_names_them(device):
    fast, inputs = compiled(affine), torch.randn(32, 8, device=device).unbind()
    assert fast(inputs[0]).resize_(100).shape == (100,)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), list(map(affine, inputs)))
    with torch.profiler.profile() as profile:
        fast(inputs[0])
    assert "kernmill: mul, add" in {event.key for event in profile.key_averages()}


def test_deterministic_mode_freezes_plans(device, monkeypatch):
    frozen, create = [], kernmill._binding.create

    def record(*arguments):
        frozen.append(arguments[-1].frozen)
        return create(*arguments)

    monkeypatch.setattr(kernmill._binding, "create", record)
    fast, x = compiled(affine), torch.ones(8, device=device)
    fast(x)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(fast(x), affine(x))
    finally:
        torch.use_deterministic_algorithms(False)
    assert frozen == [False, True]


def test_tf32_follows_pytorchs_switch_at_each_call(device, monkeypatch):
    asked, create = [], kernmill._binding.create

    def record(source, workload, *rest):
        asked.append('"tf32"' in workload)
        return create(source, workload, *rest)

    monkeypatch.setattr(kernmill._binding, "create", record)
    convolve, x = compiled(lambda x: functional.conv2d(x, x)), torch.ones(8, 8, 2, 2, device=device)
    for is_allowed in (False, True, False):
        torch.backends.cudnn.allow_tf32 = is_allowed
        assert convolve(x).unique().tolist() == [32]
    assert asked == ([False, True] if device == "cuda" else [False])


def test_a_compiled_model_can_be_captured_in_a_cuda_graph(device):
    if device != "cuda":
        pytest.skip("only CUDA has graphs")
    model, x = Block().eval().cuda(), torch.randn(2, 4, 6, 5, device=device)

    def step(x):
        places = torch.arange(5).to(x.device)
        return model(x) + places * torch.tensor(0.5), functional.dropout(x)

    fast, graph = compiled(step), torch.cuda.CUDAGraph()
    with torch.no_grad():
        fast(x)
        with torch.cuda.graph(graph):
            y, dropped = fast(x)
        x.normal_()
        graph.replay()
        first = dropped.clone()
        graph.replay()
        assert_same(y, step(x)[0])
        assert not torch.equal(dropped, first)
    assert not kernmill.torch.report().pytorch


def test_a_forked_child_falls_back_to_pytorch(device):
    if device != "cpu":
        pytest.skip("PyTorch itself cannot use CUDA after a fork")
    fast, x = compiled(affine), torch.ones(8)
    fast(x)

    def run():
        with pytest.warns(RuntimeWarning, match="fork"):
            assert_same(fast(x), affine(x))

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    child.join(PATIENCE_S)
    assert child.exitcode == 0


def test_without_the_daemon_plans_keep_running_and_the_rest_warns_once(device, start, monkeypatch):
    own = start()
    monkeypatch.setenv("KERNMILL_URL", own.url)
    fast, x = compiled(affine, dynamic=True), torch.randn(8, device=device)
    fast(x)
    own.stop()
    assert_same(fast(x), affine(x))
    assert not kernmill.torch.report().pytorch

    def update(x):
        return x.add_(1).t()

    grid = torch.zeros(2, 3, device=device)
    with pytest.warns(RuntimeWarning, match="cannot reach the daemon") as caught:
        found = fast(x[:5].clone()), compiled(update)(grid)
    assert_same(found, (affine(x[:5]), torch.ones(3, 2, device=device)))
    assert grid.sum() == 6
    assert len([each for each in caught if each.category is RuntimeWarning]) == 1
    assert "add: cannot reach the daemon" in str(kernmill.torch.report())


def test_a_stalled_daemon_is_given_up_on(device, start, monkeypatch):
    own = start()
    monkeypatch.setenv("KERNMILL_URL", own.url)
    monkeypatch.setattr(kernmill.torch._daemon, "_PATIENCE_S", 0.2)
    own.process.send_signal(signal.SIGSTOP)
    x = torch.randn(8, device=device)
    with pytest.warns(RuntimeWarning, match="cannot reach the daemon"):
        assert_same(compiled(affine)(x), affine(x))


def test_a_manifest_warms_a_daemon_so_that_the_first_call_compiles_nothing(device, machine, monkeypatch):
    staging, production, x = machine("staging"), machine("production"), torch.randn(8, device=device)
    monkeypatch.setenv("KERNMILL_URL", staging.url)
    compiled(affine)(x)
    production.cli("warm", "-", "--tune", "off", stdin=staging.cli("manifest").stdout)
    torch.compiler.reset()
    monkeypatch.setenv("KERNMILL_URL", production.url)
    before = production.compiles()
    assert_same(compiled(affine)(x), affine(x))
    assert production.compiles() == before
    assert kernmill.torch.report().kernmill == {"mul": 2, "add": 2}


def test_a_miss_on_a_daemon_that_may_not_compile_runs_in_pytorch(device, machine, monkeypatch):
    monkeypatch.setenv("KERNMILL_URL", machine("data", "--no-compile").url)
    x = torch.randn(8, device=device)
    with pytest.warns(RuntimeWarning, match="PyTorch runs what Kernmill cannot"):
        assert_same(compiled(affine)(x), affine(x))
    assert "mul: the daemon refused it" in str(kernmill.torch.report())


def test_the_mode_that_transformers_passes_is_taken(device):
    x = torch.randn(8, device=device)
    assert_same(torch.compile(affine, backend="kernmill", mode="reduce-overhead")(x), affine(x))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"mode": "fastest"}, "has no mode `fastest`"),
        ({"options": {"tuning": "off"}}, "has no option `tuning`"),
        ({"options": {"tune": "never"}}, "/tune"),
    ],
)
def test_a_wrong_setting_is_named(device, settings, complaint):
    with pytest.raises(Exception, match=complaint):
        torch.compile(affine, backend="kernmill", **settings)(torch.ones(8, device=device))
