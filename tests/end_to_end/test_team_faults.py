"""An upstream that fails now and then, or for good, and credentials that must be renewed or kept safe."""

import http.client
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import PATIENCE_S, command, eventually
from s3 import PASSWORD, USER

TOKEN = "t" * 32


def empty(columns=1):
    """A workload whose plan needs no compile."""
    return {"op": "softmax", "inputs": {"x": [0, columns]}}


def upstream_of(daemon):
    return daemon.get("/v1/stats")["upstream"]


def metric(daemon, name):
    lines = daemon.request("GET", "/metrics").data.decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(name + " "))


class Proxy(ThreadingHTTPServer):
    """Passes requests on, unless `fault(method, path)` gives a status in its place, or 0 to hang up."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target.removeprefix("http://")
        self.address = f"127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None
        self.fault_headers = {}
        self.requests = []


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.headers)
        status, headers, data = self.server.fault(self.command, self.path), self.server.fault_headers, b""
        if status == 0:
            return
        if status is None:
            with closing(http.client.HTTPConnection(self.server.target, timeout=PATIENCE_S)) as connection:
                connection.request(self.command, self.path, body or None, dict(self.headers))
                reply = connection.getresponse()
                status, headers, data = reply.status, {"ETag": reply.getheader("ETag", "")}, reply.read()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def do_PUT(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy_to():
    proxies = []

    def start_proxy(target):
        proxies.append(Proxy(target))
        threading.Thread(target=proxies[-1].serve_forever, daemon=True).start()
        return proxies[-1]

    yield start_proxy
    for proxy in proxies:
        proxy.shutdown()
        proxy.server_close()


@pytest.mark.parametrize("status", [500, 503, 0])
def test_a_passing_fault_of_a_bucket_costs_nothing(machine, minio, proxy_to, status):
    proxy, seen = proxy_to(minio.address), set()

    def fail_once(method, path):
        is_new = (method, path) not in seen
        seen.add((method, path))
        return status if is_new else None

    proxy.fault = fail_once
    options = ["--upstream", f"s3://team/passing-{status}"]
    builder = machine("builder", *options, env=minio.environment(proxy.address))
    plan = builder.compile(empty())["plan"]
    assert builder.stop() == 0

    seen.clear()
    production = machine("production", "--no-compile", *options, env=minio.environment(proxy.address))
    answer = production.compile(empty())
    assert (answer["origin"], answer["plan"]) == ("upstream", plan)


def test_a_plan_that_a_proxy_refuses_is_sent_once_it_may_be(machine, proxy_to):
    hub = machine("hub", "--devices", "none")
    proxy = proxy_to(hub.url)
    proxy.fault = lambda method, path: 413 if method == "PUT" else None
    daemon = machine("daemon", "--upstream", f"http://{proxy.address}")
    daemon.compile(empty())
    eventually(lambda: "413" in upstream_of(daemon)["trouble"])
    assert metric(daemon, "kernmill_upstream_unsent") == 1

    proxy.fault = lambda method, path: None
    eventually(lambda: metric(daemon, "kernmill_upstream_ok") == 1)
    assert hub.get("/v1/stats")["entries"] == 1


def test_explain_finds_a_plan_upstream_and_fetches_nothing(machine):
    hub = machine("hub")
    hub.compile(empty())
    daemon = machine("daemon", "--no-compile", "--upstream", hub.url)
    assert f"{hub.url} has a tuned plan" in daemon.cli("explain", "-", stdin=empty()).stdout
    assert f"{hub.url} has no plan" in daemon.cli("explain", "-", stdin=empty(2)).stdout
    assert daemon.get("/v1/stats")["entries"] == 0
    assert daemon.get("/readyz")["upstream"] == "ok"


def assert_shows_everywhere(daemon, cause):
    for options in ({}, {"cached_only": True}):
        problem = daemon.problem({"workload": empty() | {"inputs": {"x": [4, 64]}}, **options})
        assert (problem["code"], cause in problem["detail"]) == ("not_cached", True), problem
    assert cause in daemon.cli("explain", "-", stdin=empty() | {"inputs": {"x": [4, 64]}}).stdout
    readiness = daemon.get("/readyz")
    assert (readiness["ready"], cause in readiness["upstream"]) == (True, True), readiness
    assert metric(daemon, "kernmill_upstream_ok") == 0
    assert metric(daemon, "kernmill_upstream_errors_total") > 0


def test_a_stale_token_is_named_even_before_a_miss(machine, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.touch(0o600)
    tokens.write_text(f"read {TOKEN}\n")
    hub = machine("hub", "--devices", "none", "--token-file", tokens)
    daemon = machine(
        "daemon", "--no-compile", "--upstream", hub.url, env={"KERNMILL_UPSTREAM_TOKEN": "stale"}
    )
    eventually(lambda: "status 401" in daemon.get("/readyz")["upstream"])
    assert_shows_everywhere(daemon, "status 401")


def test_a_wrong_bucket_is_named(machine, minio):
    daemon = machine("daemon", "--no-compile", "--upstream", "s3://taem", env=minio.environment())
    assert_shows_everywhere(daemon, "NoSuchBucket")


def test_an_untrusted_signer_is_named(machine, tmp_path):
    command("keygen", tmp_path / "stranger.pem")
    (tmp_path / "trusted.pem").write_text(command("keygen", tmp_path / "builder.pem").stdout)
    hub = machine("hub", "--signing-key", tmp_path / "stranger.pem")
    hub.compile(empty() | {"inputs": {"x": [4, 64]}})
    daemon = machine(
        "daemon", "--no-compile", "--upstream", hub.url, "--trusted-keys", tmp_path / "trusted.pem"
    )
    assert_shows_everywhere(daemon, "key is not trusted")


def test_a_wrong_path_to_a_hub_is_named(machine):
    hub = machine("hub", "--devices", "none")
    assert_shows_everywhere(machine("daemon", "--no-compile", "--upstream", hub.url + "/v1"), "unknown route")


def test_a_server_that_is_no_hub_is_named(machine, proxy_to):
    server = proxy_to("")
    server.fault = lambda method, path: 404
    daemon = machine("daemon", "--no-compile", "--upstream", f"http://{server.address}")
    assert_shows_everywhere(daemon, "status 404")


def test_a_wrong_region_is_named(machine, minio):
    daemon = machine(
        "daemon", "--upstream", "s3://team", env=minio.environment() | {"AWS_REGION": "eu-west-3"}
    )
    assert "set AWS_REGION=us-east-1" in eventually(lambda: upstream_of(daemon)["trouble"])


def test_a_redirect_to_another_region_is_named_and_not_followed(machine, minio, proxy_to):
    proxy, elsewhere = proxy_to(minio.address), proxy_to(minio.address)
    proxy.fault = lambda method, path: 301
    proxy.fault_headers = {"x-amz-bucket-region": "eu-west-3", "Location": f"http://{elsewhere.address}/"}
    daemon = machine("daemon", "--upstream", "s3://team", env=minio.environment(proxy.address))
    assert "set AWS_REGION=eu-west-3" in eventually(lambda: upstream_of(daemon)["trouble"])
    assert elsewhere.requests == []


def test_a_bucket_with_object_lock_takes_plans(machine, minio, proxy_to):
    minio.make_locked_bucket("locked")
    proxy = proxy_to(minio.address)
    daemon = machine("daemon", "--upstream", "s3://locked", env=minio.environment(proxy.address))
    key = daemon.compile(empty())["key"]
    eventually(lambda: upstream_of(daemon)["sent"] == 1)
    assert json.loads(minio.call("GET", f"/locked/v1/records/{key}"))["key"] == key
    # MinIO checks this header, but unlike S3 it may do without it.
    assert all("Content-MD5" in headers for headers in proxy.requests if "Content-Length" in headers)


def test_renewed_credentials_are_read_from_their_file(machine, minio, tmp_path):
    file = tmp_path / "credentials"
    profile = (
        f"# renewed hourly\n[ci.builder]\naws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n"
    )
    file.write_text(profile + "aws_session_token = expired\n")
    env = minio.environment() | {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    env |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "ci.builder"}
    daemon = machine("daemon", "--upstream", "s3://team/renewed", env=env)
    daemon.compile(empty())
    assert "token" in eventually(lambda: upstream_of(daemon)["trouble"])

    file.write_text(profile)
    eventually(lambda: upstream_of(daemon)["sent"] == 1)


def test_a_token_for_this_machine_passes_through_no_proxy(machine, proxy_to):
    hub = machine("hub", "--devices", "none")
    front, bystander = proxy_to(hub.url), proxy_to(hub.url)
    env = dict.fromkeys(["http_proxy", "all_proxy"], f"http://{bystander.address}")
    env |= {"no_proxy": "", "NO_PROXY": "", "KERNMILL_UPSTREAM_TOKEN": TOKEN}
    machine("daemon", "--upstream", f"http://localhost:{front.server_port}", env=env)
    assert eventually(lambda: front.requests)[0]["Authorization"] == f"Bearer {TOKEN}"
    assert bystander.requests == []
