"""What the PyTorch back end asks for, and how it puts the answers together. NumPy runs the workloads."""

import copy
import sys

import pytest

import kernmill
from harness import PROGRAM, ROOT, command

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

import kernmill.torch  # noqa: E402
from kernmill.torch import _aten, _daemon, _plan, _prepare, _schedule  # noqa: E402
from torch_checks import assert_same, check, check_training, compiled, left_to_pytorch, operators_of  # noqa: E402

pytestmark = pytest.mark.usefixtures("asked")


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + functional.gelu(self.out(mixed.transpose(1, 2).flatten(2)), approximate="tanh")


def test_a_sample_of_pytorchs_own_operator_tests():
    pytest.importorskip("expecttest")
    words = ["--interpret", "--samples", 1, "--operators", 24, "--device", "cpu"]
    script = ROOT / "tests" / "bench" / "torch_operators.py"
    result = command(script, *words, program=sys.executable, env={"KERNMILL": str(PROGRAM)})
    assert result.returncode == 0, result.stdout + result.stderr
    assert "24 samples of 24 operators: 0 wrong" in result.stdout


def test_an_operator_of_pytorchs_cuts_a_model_once_a_layer_and_like_layers_share_a_workload(asked):
    layers, x = [Attention() for _ in range(4)], torch.randn(2, 5, 8)

    def model(x):
        for layer in layers:
            x = layer(x).sort().values
        return x

    with torch.no_grad():
        assert_same(compiled(model)(x), model(x))
    assert len(asked) == 4
    assert len({str(workload) for workload in asked}) == 1
    assert left_to_pytorch() == {"sort"}


def test_training_with_dynamic_sizes_under_autocast(asked):
    with torch.autocast("cpu", torch.bfloat16):
        check_training(Attention(), torch.randn(2, 5, 8), tolerance=2e-2, dynamic=True)
    assert all(workload["ranges"] for workload in asked)
    assert all("attention" in name for name in left_to_pytorch())


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 6), (2, 3, 4, 5)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_batch_norms_gradient_is_one_operator(shape, is_training, dynamic):
    norm = nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d
    first = nn.Conv2d(3, 3, 1) if len(shape) == 4 else nn.Linear(shape[-1], shape[-1])
    model = nn.Sequential(first, norm(3), nn.Tanh(), norm(3, affine=False), nn.Softplus()).train(is_training)
    for tensor in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    check_training(model, torch.randn(shape), dynamic=dynamic)
    assert kernmill.torch.report().kernmill["batch_norm_backward"] == 2
    assert not left_to_pytorch()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_a_scalar_wraps_to_the_dtype_of_narrow_integers(dtype):
    def mixed(a, b):
        return a == -1, a > -1, a < 200, a == 2**32 + 1, a // -3, a % -3, a == b, torch.minimum(a, b), a**2

    check(mixed, torch.tensor([255, 1, 7]).to(dtype), torch.tensor(257))


def test_heads_that_are_tiled_are_not_taken_for_grouped_ones():
    def attend(q, k):
        tiled = k.unsqueeze(2).expand(2, 1, 2, 1, 8, 8).reshape(1, 4, 8, 8)
        return functional.scaled_dot_product_attention(q, tiled, tiled)

    check(attend, torch.randn(1, 4, 8, 8), torch.randn(1, 2, 8, 8))


def test_the_plans_of_a_graph_share_its_budget(monkeypatch):
    budgets, runner = [], _daemon.Daemon.runner

    def note_budget(self, workload, device, options):
        budgets.append(options.budget_s)
        return runner(self, workload, device, options)

    monkeypatch.setattr(_daemon.Daemon, "runner", note_budget)
    check(lambda x: x.sin().cos().exp().cummax(0).values.tanh(), torch.randn(8), options={"budget_s": 8})
    assert sorted(budgets) == [2, 6]


def test_control_flow_and_effects_keep_their_places():
    def branch(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * 2])
        return y + torch.rand_like(x) + torch.randn(4).exp()

    for x in (torch.ones(4), -torch.ones(4)):
        found, expected = (torch.manual_seed(1) and f(x) for f in (compiled(branch), branch))
        assert_same(found, expected)
    assert left_to_pytorch() == {"cond", "rand_like", "randn"}


def test_a_resize_stays_whole_at_dynamic_sizes(asked):
    def resize(x, like):
        larger = functional.interpolate(x, like.shape[2:], mode="bilinear")
        return functional.interpolate(larger + like, scale_factor=2)

    check(resize, torch.randn(2, 3, 4, 5), torch.randn(2, 3, 7, 9), dynamic=True)
    assert list(map(operators_of, asked)) == [["resize", "elementwise", "resize"]]


def test_views_cost_no_kernel_and_stay_views(asked):
    def views(x):
        y = x[1:, ::2] * 2
        return y, y.t()[1], x.flatten()[3:]

    x = torch.randn(4, 6)
    y, column, tail = check(views, x)
    assert [list(workload["outputs"]) for workload in asked] == [["y0"]]
    assert column.data_ptr() == y[0, 1].data_ptr()
    assert tail.data_ptr() == x[0, 3].data_ptr()


def test_equal_results_have_their_own_memory():
    first, second = check(lambda x: (x + 1, x + 1), torch.randn(3))
    assert first.data_ptr() != second.data_ptr()


def test_updates_wait_for_the_readers_of_the_old_value():
    def swap(a, b):
        old = a.clone()
        later = (a * 2).sort().values + a
        a.copy_(b)
        b.copy_(old)
        return later

    check(swap, torch.randn(5), torch.randn(5))
    assert left_to_pytorch() == {"sort"}


def attend_to_cache(write):
    def step(cache, key, position):
        write(cache, key * 2, position)
        return functional.scaled_dot_product_attention(key, cache, cache)

    return step


def assign(cache, key, position):
    cache[:, :, position] = key


CACHE_WRITES = {
    "assignment": assign,
    "index_copy": lambda cache, key, position: cache.index_copy_(2, position % 9, key),
    "index_add": lambda cache, key, position: cache.index_add_(2, position % 9, key),
}


@pytest.mark.parametrize("write", CACHE_WRITES.values(), ids=CACHE_WRITES)
@pytest.mark.parametrize("positions", [[5], [-1, 0, 3]], ids=["one", "three"])
def test_a_cache_of_keys_is_updated_in_place(asked, monkeypatch, write, positions):
    monkeypatch.setattr(_prepare, "_LARGE_BYTES", 0)
    key = torch.randn(2, 2, len(positions), 4)
    check(attend_to_cache(write), torch.randn(2, 2, 9, 4), key, torch.tensor(positions))
    [workload] = asked
    [updated] = workload["outputs"].keys() - {"y0"}
    scatter = workload["nodes"][workload["outputs"][updated]["value"]]
    assert scatter["op"].startswith("scatter")
    assert scatter["inputs"]["x"] == updated
    assert not left_to_pytorch()


@pytest.mark.parametrize("is_large", [False, True])
def test_a_cache_with_a_position_for_each_sequence(asked, monkeypatch, is_large):
    def write(cache, key, position):
        cache[torch.arange(2), :, position] = key[:, :, 0]

    monkeypatch.setattr(_prepare, "_LARGE_BYTES", 0 if is_large else 1 << 20)
    check(attend_to_cache(write), torch.randn(2, 2, 9, 4), torch.randn(2, 2, 1, 4), torch.tensor([5, 2]))
    # PyTorch writes into a large cache between two plans. No plan gives a copy of the cache.
    assert [list(workload["outputs"]) for workload in asked] == (
        [["y0", "y1"], ["y0"]] if is_large else [["y0", "x1"]]
    )
    assert ("index_put_" in left_to_pytorch()) == is_large


@pytest.mark.filterwarnings("ignore:PyTorch runs what Kernmill cannot")
@pytest.mark.parametrize("failing", [(), (0,), (1,), (0, 1)])
def test_pytorch_can_stand_in_for_any_plan_that_passes_images(asked, monkeypatch, failing):
    def network(x, w):
        y = functional.conv2d(x, w).relu()
        z = torch.cat([y[:, 4:] * 2, functional.avg_pool2d(y, 3, 1, 1)[:, :4]], 1)
        transposed = z.shape, (72, 9, 1, 3)
        return z.as_strided(*transposed).sin() + torch.as_strided_scatter(z, y, *transposed)

    launch, plans = _plan.Plan._launch, []

    def launch_some(plan, *arguments):
        plans.append(plan)
        if len(plans) % 2 in failing:
            raise kernmill.ArgumentError("this plan does not take these tensors")
        return launch(plan, *arguments)

    monkeypatch.setattr(_plan.Plan, "_launch", launch_some)
    monkeypatch.setattr(_schedule, "_MAX_NODES", 1)
    check(network, torch.randn(2, 4, 3, 3), torch.randn(8, 4, 1, 1))
    assert [x["strides"] for x in asked[-1]["inputs"].values()] == [[72, 9, 1, 3], [72, 1, 24, 8]]
    assert bool(left_to_pytorch()) == bool(failing)


def test_a_copy_into_a_whole_slice_still_casts():
    def replace(x, y, at, row):
        return torch.slice_scatter(x, y.index_put((at,), row)) * 3

    check(
        replace, torch.zeros(2, 2).long(), torch.full((2, 2), 1.5), torch.tensor([1]), torch.full((1, 2), 2.5)
    )


def test_an_optimisers_step(asked):
    models = [nn.Linear(3, 2)]
    models.append(copy.deepcopy(models[0]))
    for model, wrap in zip(models, (compiled, lambda step: step), strict=True):
        optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=True)
        step = wrap(optimiser.step)
        for _ in range(3):
            model(torch.ones(3)).square().sum().backward()
            step()
    assert_same(*(model.state_dict() for model in models))
    assert asked
    assert not left_to_pytorch()


def test_scalars_that_change_are_not_part_of_a_workload(asked):
    def scaled(x, factor, offset):
        return x * factor + offset, x / x.shape[0] ** 0.5

    fast, x = compiled(scaled, dynamic=True), torch.randn(5)
    for factor, offset in ((0.5, 7), (0.25, -3), (3.0, 2)):
        assert_same(fast(x, factor, offset), scaled(x, factor, offset))
    assert len(asked) == 1


def test_the_rest_stays_with_pytorch_and_the_report_says_why():
    def mixed(x):
        return x.cumprod(0) + 1, x[0].double() @ x[0].double(), x[x > 0] * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(mixed, torch.randn(2, 3, 3))
    text = str(kernmill.torch.report())
    for line in ("cumprod: it has no kernel", "mm: it uses torch.float64", "mul: a size depends on the data"):
        assert line in text


def test_a_fault_in_a_translation_falls_back(monkeypatch):
    monkeypatch.setitem(_aten.registry._TRANSLATIONS, "sin", lambda *_: 1 / 0)
    check(lambda x: x.cos().sin().exp(), torch.randn(3))
    assert "sin: its translation failed with ZeroDivisionError" in str(kernmill.torch.report())


def test_a_fault_beyond_one_operator_leaves_the_graph_to_pytorch(monkeypatch):
    monkeypatch.setattr(_schedule, "_Scheduler", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        check(lambda x: x.mul_(2).sin(), torch.randn(3))
    assert left_to_pytorch() == {"mul", "sin", "copy_"}


@pytest.mark.parametrize("names_the_node", [False, True])
def test_a_refusal_takes_only_its_own_operator_out(monkeypatch, names_the_node):
    interpret = _daemon.Daemon.runner

    def refuse_scans(daemon, workload, *rest):
        if "cumsum" not in (operators := operators_of(workload)):
            return interpret(daemon, workload, *rest)
        pointer = f"/workload/nodes/{operators.index('cumsum')}" if names_the_node else None
        raise kernmill.DaemonError(
            422, {"code": "no_working_config", "detail": "no scans", "pointer": pointer}
        )

    monkeypatch.setattr(_daemon.Daemon, "runner", refuse_scans)
    check(lambda x: (x.cos().exp() + 1).cumsum(0).sin() * x, torch.randn(5))
    assert kernmill.torch.report().pytorch == {("cumsum", "the daemon refused it: no scans"): 1}
    assert kernmill.torch.report().kernmill.total() == 5
