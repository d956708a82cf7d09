"""Daemons that share plans through a hub, a bucket or a bundle, and that lend their devices."""

import http.client
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from harness import PATIENCE_S, command, eventually
from workloads import VECTOR_ADD, large_search, random_inputs, scaling, vector_add_with

TUNED = {"tune": "wait", "budget_s": 0.2}


def upstream_of(daemon):
    return daemon.get("/v1/stats")["upstream"]


def assert_scales(daemon, factor, device, shape=(4, 6)):
    inputs = random_inputs(scaling(factor, shape))
    np.testing.assert_allclose(daemon.run(scaling(factor, shape), device, inputs), inputs["x"] * factor, 1e-6)


@pytest.mark.parametrize("through", ["hub", "bucket"])
def test_the_second_machine_serves_the_first_ones_tuned_plan(request, machine, backend, through):
    if through == "hub":
        url, env = machine("hub", "--devices", "none").url, None
    else:
        url, env = f"s3://team/{backend}", request.getfixturevalue("minio").environment()
    first, second = (machine(name, "--upstream", url, env=env) for name in ("first", "second"))
    tuned = first.compile(scaling(3), device=backend, **TUNED)
    eventually(lambda: upstream_of(first)["unsent"] == 0)

    answer = second.compile(scaling(3), device=backend, **TUNED)
    assert answer["origin"] == "upstream"
    assert answer["plan"] == tuned["plan"]
    assert answer["plan"]["tuned"]
    assert_scales(second, 3, backend)
    stats = second.get("/v1/stats")
    assert (stats["compiles"], stats["trials"]) == (0, 1)

    first.call("DELETE", f"/v1/entries/{tuned['key']}")
    asking = {"workload": scaling(3), "device": backend, "cached_only": True}
    eventually(lambda: second.request("POST", "/v1/compile", asking).status == 404)


def test_a_warmed_manifest_is_exported_and_every_workload_is_then_a_hit(daemon, machine, backend, tmp_path):
    adding = vector_add_with("  if (i < n) out[i] = a[i] + b[i];\n")
    # Its reference is a user's kernel too, which the importing daemon may not compile.
    checked_by_another = vector_add_with("  if (i < n) out[i] = b[i] + a[i];\n") | {"reference": adding}
    del adding["reference"]
    workloads = [scaling(5), scaling(7), checked_by_another]
    manifest, bundle = tmp_path / "model.json", tmp_path / "model.bundle"
    manifest.write_text(json.dumps({"workloads": [{"workload": workload} for workload in workloads]}))
    daemon.compile(scaling(11), device=backend)
    daemon.cli("warm", manifest, "--device", backend, "--budget", "0.1")
    daemon.cli("export", bundle, "--manifest", manifest)

    empty = machine("empty", "--no-compile")
    damaged = bytearray(bundle.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    assert "damaged" in empty.cli("import", tmp_path / "damaged", status=2).stderr
    assert empty.get("/v1/stats")["entries"] == 0

    empty.cli("import", bundle)
    for workload in workloads:
        answer = empty.compile(workload, device=backend, tune="wait")
        assert answer["origin"] == "cache"
        assert answer["plan"] == daemon.compile(workload, device=backend)["plan"]
    assert_scales(empty, 5, backend)
    assert_scales(empty, 7, backend)
    inputs = random_inputs({"inputs": {"a": [4096], "b": [4096]}})
    np.testing.assert_array_equal(empty.run(checked_by_another, backend, inputs), inputs["a"] + inputs["b"])

    refusal = empty.problem({"workload": scaling(11), "device": backend})
    assert (refusal["code"], "--no-compile" in refusal["detail"]) == ("not_cached", True)
    assert empty.compiles() == 0


def test_a_hub_with_no_device_compiles_on_a_lenders(machine, backend):
    hub = machine("hub", "--devices", "none")
    lender = machine("lender", "--upstream", hub.url, "--lend", "--devices", backend)
    device = eventually(lambda: hub.get("/v1/devices")["devices"])[0]
    assert device["fingerprint"] == lender.get("/v1/devices")["devices"][0]["fingerprint"]

    answer = hub.compile(scaling(13), device=device["fingerprint"])
    assert hub.compile(scaling(13), device=device["name"])["plan"] == answer["plan"]
    assert_scales(hub, 13, backend)
    assert hub.compiles() == 0
    broken = hub.problem({"workload": vector_add_with("  no_such_name;\n")})
    assert "no_such_name" in broken["trials"][0]["message"]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(hub.problem, {"workload": large_search(0), "tune": "wait", "budget_s": 600})
        eventually(lambda: hub.get("/v1/jobs?state=running")["jobs"])
        lender.kill()
        assert "lender" in waiting.result()["detail"]
    assert hub.get("/v1/devices")["devices"] == []
    assert hub.compile(scaling(13), device=device["fingerprint"])["origin"] == "cache"


def test_a_silent_upstream_holds_up_only_the_first_miss(machine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        daemon = machine("alone", "--upstream", f"http://127.0.0.1:{silent.getsockname()[1]}")
        asked = [{"workload": VECTOR_ADD | {"params": {"n": n}}, "cached_only": True} for n in (1, 2, 3)]
        assert [daemon.problem(body)["code"] for body in asked] == ["not_cached"] * 3
        assert "timed out" in upstream_of(daemon)["trouble"]
        assert daemon.get("/readyz")["ready"]
        assert daemon.stop() == 0

        lines = []
        while select.select([silent], [], [], 0)[0]:
            with silent.accept()[0] as connection:
                lines.append(connection.recv(4096).partition(b"\r\n")[0])
    # The daemon goes on probing in the background, with a key of zeros.
    assert len([line for line in lines if b"0" * 64 not in line]) == 1


class Racetrack(ThreadingHTTPServer):
    """Passes requests to S3, but holds two writes of a record until both are in. The lower goes last."""

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target = minio.address
        self.plans = []
        self.statuses = []
        self.both_in = threading.Barrier(2, timeout=PATIENCE_S)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        self.forward(None)

    def do_PUT(self):
        body, track = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if "/records/" not in self.path or track.statuses:
            self.forward(body)
            return
        plan = json.loads(body)["plan"]["id"]
        track.plans.append(plan)
        track.both_in.wait()
        eventually(lambda: plan == max(track.plans) or track.statuses)
        track.statuses.append(self.forward(body))

    def forward(self, body):
        connection = http.client.HTTPConnection(self.server.target, timeout=PATIENCE_S)
        connection.request(self.command, self.path, body, dict(self.headers))
        reply = connection.getresponse()
        self.send_response(reply.status)
        self.send_header("ETag", reply.getheader("ETag", ""))
        self.end_headers()
        self.wfile.write(reply.read())
        connection.close()
        return reply.status

    def log_message(self, *_):
        pass


def test_machines_that_race_to_a_bucket_agree(machine, minio):
    with Racetrack(minio) as track:
        env = minio.environment(f"127.0.0.1:{track.server_port}")
        rivals = [machine(name, "--upstream", "s3://team/race", env=env) for name in ("one", "two")]
        answers = [rival.compile(scaling(17)) for rival in rivals]
        winner = max(answer["plan"]["id"] for answer in answers)
        for rival in rivals:
            eventually(lambda rival=rival: rival.compile(scaling(17))["plan"]["id"] == winner)
        eventually(lambda: len(track.statuses) == 2)
        assert sorted(track.statuses) == [200, 412]
        assert (
            json.loads(minio.call("GET", f"/team/race/v1/records/{answers[0]['key']}"))["plan"]["id"]
            == winner
        )
        track.shutdown()


def test_wrong_credentials_are_named_and_fail_no_request(machine, minio):
    env = minio.environment() | {"AWS_SECRET_ACCESS_KEY": "not-the-password"}
    daemon = machine("stranger", "--upstream", "s3://team", env=env)
    assert daemon.problem({"workload": scaling(19), "cached_only": True})["code"] == "not_cached"
    assert "SignatureDoesNotMatch" in upstream_of(daemon)["trouble"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--lend"], "--lend needs a hub"),
        (["--upstream", "hub:7433"], "http://HOST:PORT"),
        (["--max-size", "0"], "more than 0"),
        (["--trusted-keys", "/dev/null"], "public keys"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, flags, cause):
    result = command("serve", "--listen", "127.0.0.1:0", "--data", tmp_path, *flags)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
