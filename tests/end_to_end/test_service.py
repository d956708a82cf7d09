"""The daemon's life, its cache and its refusals."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from harness import command, eventually, is_alive
from workloads import large_search, random_inputs, scaling

SOFTMAX = {"op": "softmax", "inputs": {"x": [4, 6]}}


def test_a_plan_is_served_with_its_binaries_and_runs_right(daemon, backend):
    workload = {"op": "dense", "inputs": {"x": [5, 33], "w": [7, 33], "bias": [7]}, "epilogue": "relu(out)"}
    first = daemon.compile(workload, device=backend)
    plan = first["plan"]
    assert (first["origin"], first["job"], plan["tuned"]) == ("compiled", None, False)
    assert plan["device"]["backend"] == backend
    assert plan["validation"] == {"coverage": "full", "against": "reference"}
    assert daemon.get(f"/v1/plans/{plan['id']}") == plan
    for launch in plan["launches"]:
        code = daemon.request("GET", f"/v1/binaries/{launch['binary']}").data
        assert hashlib.sha256(code).hexdigest() == launch["binary"]

    inputs = random_inputs(workload)
    expected = np.maximum(inputs["x"] @ inputs["w"].T + inputs["bias"], 0)
    np.testing.assert_allclose(daemon.run(workload, backend, inputs), expected, atol=1e-5)

    respelled = workload | {"dtype": "float32", "epilogue": " relu( out )"}
    assert daemon.compile(respelled, device=backend) == first | {"origin": "cache"}


def test_64_identical_requests_cause_one_compile(daemon, backend):
    before = daemon.compiles()
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda _: daemon.compile(scaling(64), device=backend), range(64)))
    assert daemon.compiles() - before == 1
    assert len({answer["plan"]["id"] for answer in answers}) == 1


def test_a_restart_compiles_nothing(start, backend):
    daemon = start()
    plan = daemon.compile(scaling(2), device=backend, tune="wait", budget_s=0.1)["plan"]
    assert plan["tuned"]
    assert daemon.stop() == 0

    daemon = start()
    answer = daemon.compile(scaling(2), device=backend, tune="wait")
    assert (answer["origin"], answer["plan"]) == ("cache", plan)
    inputs = random_inputs(scaling(2))
    np.testing.assert_array_equal(daemon.run(scaling(2), backend, inputs), 2 * inputs["x"])
    assert daemon.compiles() == 0


def test_sigterm_answers_those_who_wait_and_leaves_no_worker(start):
    daemon = start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(daemon.problem, {"workload": large_search(0), "tune": "wait", "budget_s": 600})
        eventually(lambda: daemon.get("/v1/jobs?state=running")["jobs"])
        workers = eventually(daemon.workers)
        assert daemon.stop() == 0
        assert waiting.result()["status"] == 503
    assert not any(map(is_alive, workers))


def test_workers_give_way_to_the_daemon(start):
    daemon = start()
    daemon.compile(scaling(2))
    own = os.getpriority(os.PRIO_PROCESS, daemon.process.pid)

    def one_gives_way():
        with suppress(OSError):  # It has just ended.
            pid = daemon.workers()[0]
            is_nicer = os.getpriority(os.PRIO_PROCESS, pid) == min(own + 5, 19)
            return is_nicer and int(Path(f"/proc/{pid}/oom_score_adj").read_text()) >= 500

    eventually(one_gives_way)


def test_a_tune_on_the_cpu_has_the_lowest_priority_only_while_nobody_waits(start):
    daemon = start()
    devices = daemon.get("/v1/devices")["devices"]
    cpu = next((device["id"] for device in devices if device["is_cpu"]), None)
    if cpu is None or os.getpriority(os.PRIO_PROCESS, 0) + 5 >= 19:
        pytest.skip("this needs a CPU behind OpenCL, and room between the priorities")

    def priorities():
        found = set()
        for pid in daemon.workers():
            with suppress(OSError):  # It has just ended.
                found.add(os.getpriority(os.PRIO_PROCESS, pid))
        return found

    daemon.compile(SOFTMAX, device=cpu, tune="wait", budget_s=1)
    assert 19 not in priorities()
    daemon.compile(scaling(2), device=cpu, tune="background")
    eventually(lambda: 19 in priorities())


def test_the_cache_is_in_the_xdg_folder_by_default(start, tmp_path):
    daemon = start("--listen", "127.0.0.1:0", env={"XDG_CACHE_HOME": str(tmp_path)})
    assert daemon.request("GET", "/healthz").status == 200
    assert daemon.get("/readyz")["ready"]
    assert any((tmp_path / "kernmill").iterdir())


def test_a_folder_or_a_port_in_use_is_refused(start, tmp_path):
    address = start().url.removeprefix("http://")
    same_folder = command("serve", "--listen", "127.0.0.1:0", "--data", tmp_path / "data")
    assert same_folder.returncode == 1
    assert str(tmp_path / "data") in same_folder.stderr
    same_port = command("serve", "--listen", address, "--data", tmp_path / "other")
    assert same_port.returncode == 1
    assert address in same_port.stderr


def test_a_daemon_with_no_back_end_says_what_to_install(start, tmp_path):
    daemon = start(
        env={"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    )
    problem = daemon.problem({"workload": SOFTMAX})
    assert problem["code"] == "no_device"
    assert "pocl" in problem["detail"].lower()
    assert "pocl" in daemon.cli("devices").stdout.lower()


@pytest.mark.parametrize(
    ("change", "pointer", "words"),
    [
        ({"op": "sofmax"}, "/workload/op", ["softmax"]),
        ({"axsi": 0}, "/workload/axsi", ["axis"]),
        ({"axis": 2}, "/workload/axis", ["2"]),
        ({"dtype": "int8"}, "/workload/dtype", ["float32"]),
        ({"inputs": {"x": [4, -6]}}, "/workload/inputs/x/1", ["-6"]),
        ({"op": "dense", "inputs": {"x": [4, 6], "w": [3, 5]}}, "/workload/inputs/w", ["[4, 6]", "[3, 5]"]),
        ({"op": "elementwise", "expr": "x); out[0] = (1"}, "/workload/expr", ["column 2"]),
    ],
)
def test_a_bad_workload_is_refused_by_its_field(daemon, change, pointer, words):
    problem = daemon.problem({"workload": SOFTMAX | change})
    assert (problem["status"], problem["code"], problem["pointer"]) == (400, "invalid_workload", pointer)
    for word in words:
        assert word in problem["detail"]


@pytest.mark.parametrize(
    ("body", "status", "code", "word"),
    [
        (b'{"workload":\n nothing}', 400, "invalid_json", "line 2"),
        (b"\xff\xfe\xfd", 400, "invalid_json", "line 1"),
        ({}, 400, "invalid_request", "workload"),
        ({"workload": SOFTMAX, "tune": "later"}, 400, "invalid_request", "background"),
        ({"workload": SOFTMAX, "budget": 1}, 400, "invalid_request", "budget_s"),
        ({"workload": SOFTMAX, "device": "cuda:99"}, 422, "no_device", "cuda:99"),
        ({"workload": scaling(404), "cached_only": True}, 404, "not_cached", "cached"),
        ({"workload": scaling(1, [1 << 22, 1 << 22])}, 422, "too_large", "iB"),
    ],
)
def test_a_bad_request_is_refused_and_compiles_nothing(daemon, body, status, code, word):
    before = daemon.compiles()
    problem = daemon.problem(body)
    assert (problem["status"], problem["code"]) == (status, code)
    assert word in problem["detail"]
    assert daemon.compiles() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_body_may_have_a_bom_crlf_and_curls_content_type(daemon, encoding):
    text = json.dumps({"workload": scaling(3), "tune": "off"}, indent=1).replace("\n", "\r\n")
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = daemon.request("POST", "/v1/compile", text.encode(encoding), headers)
    assert json.loads(response.data)["key"] == daemon.compile(scaling(3))["key"]
