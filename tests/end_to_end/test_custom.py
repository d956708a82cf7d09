"""Users' own kernels, good and bad."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from workloads import VECTOR_ADD, portable_source, scaling, vector_add_with

# Far more than these few configurations need: a search ends once it has tried them all.
WHOLE_SPACE = {"tune": "wait", "budget_s": 200}
RANDOM = np.random.default_rng(0)


def trials_by(knob, daemon, answer):
    return {trial["config"][knob]: trial for trial in daemon.ended_job(answer["job"])["trials"]}


def test_a_vector_add_tunes_and_follows_its_params(daemon, backend):
    answer = daemon.compile(VECTOR_ADD, device=backend, **WHOLE_SPACE)
    trials = trials_by("TILE", daemon, answer)
    assert sorted(trials) == [32, 64, 256, 1024, 2048]
    assert trials[answer["plan"]["config"]["TILE"]]["status"] == "ok"
    device = next(d for d in daemon.get("/v1/devices")["devices"] if d["backend"] == backend)
    if backend == "cuda":
        assert trials[2048]["status"] == "rejected"
        assert "block of 2048 threads; this device allows 1024" in trials[2048]["message"]
    for tile, trial in trials.items():
        if tile > device["limits"]["max_block_threads"]:
            assert trial["status"] == "rejected"
        elif tile <= 256:  # Above that, a driver may allow a kernel less than it allows the device.
            assert trial["status"] == "ok"

    a, b = RANDOM.random((2, 1 << 20), np.float32)
    np.testing.assert_array_equal(daemon.run(VECTOR_ADD, backend, {"a": a, "b": b}), a + b)

    before = daemon.compiles()
    shorter = VECTOR_ADD | {"params": {"n": 1_000_003}}
    assert daemon.compile(shorter, device=backend)["origin"] == "adapted"
    assert daemon.compiles() == before
    a, b = a[:1_000_003], b[:1_000_003]
    np.testing.assert_array_equal(daemon.run(shorter, backend, {"a": a, "b": b}), a + b)


def test_an_in_place_stencil_tunes(daemon, backend):
    body = "  int odd = 2 * i + 1;\n  if (odd + 1 < n) u[odd] += 0.25f * (u[odd - 1] + u[odd + 1]);\n"
    workload = {
        "op": "custom",
        "kernel": "relax",
        "source": portable_source("relax", "GLOBAL float* u, int n", body),
        "params": {"n": 10_001},
        "knobs": {"TILE": [16, 32]},
        "args": [
            {"name": "u", "role": "inout", "dtype": "float32", "shape": ["n"]},
            {"name": "n", "dtype": "int32", "value": "n"},
        ],
        "grid": ["ceil_div(n / 2, TILE)"],
        "block": ["TILE"],
    }
    answer = daemon.compile(workload, device=backend, **WHOLE_SPACE)
    assert [trial["status"] for trial in trials_by("TILE", daemon, answer).values()] == ["ok", "ok"]
    assert answer["plan"]["validation"]["against"] == "agreement"

    u = RANDOM.random(10_001, np.float32)
    result = daemon.run(workload, backend, {"u": u}, output="u")
    u[1::2] += 0.25 * (u[:-1:2] + u[2::2])
    np.testing.assert_allclose(result, u, rtol=1e-6)


def test_an_integer_histogram_tunes(daemon, backend):
    body = "  for (int k = i * EACH; k < min(n, (i + 1) * EACH); ++k) ADD(&counts[values[k]], 1);\n"
    source = portable_source("histogram", "GLOBAL const int* values, GLOBAL int* counts, int n", body)
    workload = {
        "op": "custom",
        "kernel": "histogram",
        "source": {
            "cuda": source["cuda"].replace("ADD", "atomicAdd"),
            "opencl": source["opencl"].replace("ADD", "atomic_add"),
        },
        "params": {"n": 50_000},
        "knobs": {"EACH": [1, 8]},
        "args": [
            {"name": "values", "role": "input", "dtype": "int32", "shape": ["n"], "range": [0, 99]},
            {"name": "counts", "role": "output", "dtype": "int32", "shape": [100], "init": 0},
            {"name": "n", "dtype": "int32", "value": "n"},
        ],
        "grid": ["ceil_div(n, 32 * EACH)"],
        "block": [32],
    }
    answer = daemon.compile(workload, device=backend, **WHOLE_SPACE)
    assert [trial["status"] for trial in trials_by("EACH", daemon, answer).values()] == ["ok", "ok"]

    values = RANDOM.integers(0, 100, 50_000)
    counts = daemon.run(workload, backend, {"values": values}, output="counts")
    assert counts.dtype == np.int32
    np.testing.assert_array_equal(counts, np.bincount(values))


def test_each_bad_configuration_is_blamed_alone_and_hits_go_on(daemon, backend):
    body = """#if FAULT == 1
  if (i < n) out[i] = a[i];
#elif FAULT == 2
  out[i] = undeclared;
#elif FAULT == 3
  *(GLOBAL volatile float*)(size_t)(8 * (i + 1)) = 1;
#elif FAULT == 4
  while (*(GLOBAL const volatile float*)a < 1e30f) {}
#else
  if (i < n) out[i] = a[i] + b[i];
#endif
"""
    workload = vector_add_with(body, FAULT=[1, 2, 3, 4, 0])
    cached = daemon.compile(scaling(7), device=backend)
    hits = 0
    with ThreadPoolExecutor(1) as pool:
        tune = pool.submit(daemon.compile, workload, device=backend, **WHOLE_SPACE)
        while not tune.done():
            assert daemon.compile(scaling(7), device=backend) == cached | {"origin": "cache"}
            hits += 1
            time.sleep(0.05)
    # A hit that had to wait for the kernel that never ends would leave room for very few.
    assert hits > 20

    assert tune.result()["plan"]["config"]["FAULT"] == 0
    trials = trials_by("FAULT", daemon, tune.result())
    statuses = [trials[fault]["status"] for fault in range(5)]
    assert statuses == ["ok", "wrong_result", "compile_error", "crashed", "timeout"]
    assert "out[" in trials[1]["message"]
    assert "undeclared" in trials[2]["message"]
    assert ("(7)" if backend == "cuda" else ":7:") in trials[2]["message"]

    a, b = RANDOM.random((2, 4096), np.float32)
    np.testing.assert_array_equal(daemon.run(workload, backend, {"a": a, "b": b}), a + b)


def test_a_wrong_signature_is_refused_by_name(daemon, backend):
    workload = vector_add_with("  if (i < n) out[i] = a[i] + b[i];\n")
    workload["args"] = [*workload["args"][:3], {"name": "length", "dtype": "int64", "value": "n"}]
    problem = daemon.problem({"workload": workload, "device": backend})
    assert problem["status"] in (400, 422)
    assert "length" in str(problem)


def test_a_file_from_outside_the_workload_never_reaches_a_compile(daemon, backend, tmp_path):
    (tmp_path / "gain.h").write_text("#define GAIN 1\n")
    body = "  if (i < n) out[i] = GAIN * a[i] + b[i];\n"
    by_option = vector_add_with(f'#include "gain.h"\n{body}') | {"options": [f"-I{tmp_path}"]}
    by_path = vector_add_with(f'#include "{tmp_path}/gain.h"\n{body}')
    for workload in (by_option, by_path):
        problem = daemon.problem({"workload": workload, "device": backend})
        assert problem["status"] in (400, 422)
        assert "in `headers`" in str(problem)


def test_a_define_may_have_spaces_and_an_unread_include_any_path(daemon, backend):
    body = '#ifdef HOST\n#include "../host.h"\n#endif\n  if ((T)i < (T)n) out[i] = a[i] + b[i];\n'
    workload = vector_add_with(body) | {"options": ["-DT=unsigned int"]}
    assert daemon.compile(workload, device=backend)["origin"] == "compiled"


REVERSE = """__kernel __attribute__((reqd_work_group_size(TILE, 1, 1)))
void step(__local float* tile, __constant float* x, float gain, __global float* y, __local int* unused) {
  tile[get_local_id(0)] = x[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  y[get_group_id(0) * TILE + TILE - 1 - get_local_id(0)] = gain * tile[TILE - 1 - get_local_id(0)];
}"""


def test_an_opencl_kernel_takes_local_pointers_and_a_built_in_name(daemon):
    args = [
        {"name": "tile", "role": "local", "shape": ["TILE * ROOM"]},
        {"name": "x", "role": "input", "shape": [64]},
        {"name": "gain", "dtype": "float32", "value": 2},
        {"name": "y", "role": "output", "shape": [64]},
        {"name": "unused", "role": "local", "dtype": "int32", "shape": [0]},
    ]
    workload = {
        "op": "custom",
        "kernel": "step",
        "source": {"opencl": REVERSE},
        "knobs": {"TILE": [16], "ROOM": [1, 1 << 30]},
        "args": args,
        "grid": ["64 / TILE"],
        "block": ["TILE"],
        "reference": {"op": "elementwise", "inputs": {"x": [64]}, "expr": "2 * x"},
    }
    answer = daemon.compile(workload, device="opencl", **WHOLE_SPACE)
    assert "bytes of local memory" in trials_by("ROOM", daemon, answer)[1 << 30]["message"]
    assert answer["plan"]["launches"][0]["args"] == [{"buffer": "x"}, {"float32": 2}, {"buffer": "y"}]
    x = RANDOM.random(64, np.float32)
    np.testing.assert_array_equal(daemon.run(workload, "opencl", {"x": x}, output="y"), 2 * x)

    def refusal(position, argument):
        changed = [*args[:position], args[position] | argument, *args[position + 1 :]]
        return daemon.problem({"workload": workload | {"args": changed}, "device": "opencl"})["detail"]

    assert '"role": "local"' in refusal(4, {"role": "scratch"})
    assert "'gain'" in refusal(2, {"dtype": "int32"})


def test_a_kernel_saved_by_another_editor_finds_its_plan(start, tmp_path):
    def saved(restyle):
        workload = vector_add_with("  if (i < n) out[i] = a[i] + b[i];\n")
        return workload | {"source": {name: restyle(text) for name, text in workload["source"].items()}}

    hub = start()
    plan = hub.compile(saved(str))["plan"]
    windows = saved(lambda text: "\ufeff" + text.replace("\n", "\r\n"))
    for workload in (windows, saved(str.rstrip)):
        assert hub.compile(workload, cached_only=True)["plan"] == plan
    assert hub.request("POST", "/v1/export", {"workloads": [windows]}).status == 200

    laptop = start("--listen", "127.0.0.1:0", "--data", tmp_path / "laptop", "--upstream", hub.url)
    answer = laptop.compile(windows, cached_only=True)
    assert (answer["origin"], answer["plan"]) == ("upstream", plan)


def test_an_unsigned_minimum_that_reads_its_own_output_is_refused(daemon):
    source = """__kernel void least(__global const uint* x, __global uint* out) {
      out[0] = min(out[0], x[0] % 9 + 1);
    }"""
    args = [
        {"name": name, "role": role, "dtype": "uint32", "shape": [1]}
        for name, role in (("x", "input"), ("out", "output"))
    ]
    workload = {
        "op": "custom",
        "kernel": "least",
        "source": {"opencl": source},
        "args": args,
        "grid": [1],
        "block": [1],
    }
    problem = daemon.problem({"workload": workload, "device": "opencl", "tune": "off"})
    assert "before writing it" in problem["detail"]
