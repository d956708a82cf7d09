"""A machine that several people share: what they may do with my daemon, and whose daemon my clients use."""

import json
import os
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import EXAMPLES, PATIENCE_S, PROGRAM, ROOT, Daemon, command
from workloads import scaling, vector_add_with

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

STRANGER, SERVICE = 61001, 61002
SECRET = "my_private_idea"
# One configuration fails, so that a compiler's log quotes the source.
MINE = vector_add_with(
    f"#if BROKEN\n#error {SECRET}\n#endif\n  if (i < n) out[i] = a[i] + b[i];\n", BROKEN=[0, 1]
)


@contextmanager
def acting_as(user):
    """A socket belongs to whoever made or accepted it."""
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture(scope="module")
def my_daemon(tmp_path_factory):
    daemon = Daemon("--listen", "127.0.0.1:0", "--data", tmp_path_factory.mktemp("mine"))
    daemon.first = daemon.compile(MINE)["plan"]
    daemon.answer = daemon.compile(MINE, tune="wait")
    yield daemon
    assert daemon.stop() == 0


@pytest.fixture
def stranger(my_daemon):
    def ask(route, body=None):
        with acting_as(STRANGER):
            return my_daemon.request(*route.split(), body)

    return ask


def test_another_user_compiles_and_fetches_built_in_operators(stranger):
    answer = json.loads(stranger("POST /v1/compile", {"workload": scaling(2), "tune": "off"}).data)
    key, plan = answer["key"], answer["plan"]
    for path in (f"plans/{plan['id']}", f"binaries/{plan['launches'][0]['binary']}", f"records/{key}"):
        assert stranger(f"GET /v1/{path}").status == 200
    assert json.loads(stranger("POST /v1/explain", {"workload": scaling(2)}).data)["hit"]
    assert [entry["key"] for entry in json.loads(stranger("GET /v1/entries").data)["entries"]] == [key]
    for route in (
        f"DELETE /v1/entries/{key}",
        f"PUT /v1/entries/{key}/pin",
        f"PUT /v1/records/{key}",
        "POST /v1/import",
        "POST /v1/lending/offers",
        "POST /v1/verify",
    ):
        refusal = stranger(route)
        assert (refusal.status, b"the daemon's user and root" in refusal.data) == (403, True), route


def test_another_user_is_refused_all_that_belongs_to_my_kernel(my_daemon, stranger):
    answer = my_daemon.answer
    paths = [f"entries/{answer['key']}", f"records/{answer['key']}", f"jobs/{answer['job']}"]
    for plan in (my_daemon.first, answer["plan"]):
        paths += [f"plans/{plan['id']}", f"binaries/{plan['launches'][0]['binary']}"]
    for path in paths:
        assert my_daemon.request("GET", f"/v1/{path}").status == 200, path
        assert stranger(f"GET /v1/{path}").status == 403, path
    assert stranger(f"POST /v1/entries/{answer['key']}/tune").status == 403

    # The very bytes that I sent, which the daemon remembers, and a neighbour that it would compare with mine.
    for workload in (MINE, MINE | {"source": vector_add_with("")["source"]}):
        for route in ("POST /v1/compile", "POST /v1/explain"):
            assert stranger(route, {"workload": workload, "tune": "off"}).status == 403
    assert stranger("POST /v1/explain", {"key": answer["key"]}).status == 403
    assert stranger("POST /v1/export", {"workloads": [MINE]}).status == 404


def test_no_listing_shows_another_user_my_kernel(my_daemon, stranger, tmp_path):
    for path in ("/v1/manifest", "/v1/entries", f"/v1/entries?search={SECRET}", "/v1/jobs", "/v1/misses"):
        assert b"vector_add" in my_daemon.request("GET", path).data, path
        shown = stranger(f"GET {path}")
        assert (shown.status, b"vector_add" in shown.data) == (200, False), path

    def exported(response):
        (tmp_path / "bundle").write_bytes(response.data)
        unpacked = command("-E", "tar", "tf", tmp_path / "bundle", program="cmake")
        assert unpacked.returncode == 0, unpacked.stderr
        return unpacked.stdout

    binary = my_daemon.answer["plan"]["launches"][0]["binary"]
    assert binary in exported(my_daemon.request("POST", "/v1/export"))
    assert binary not in exported(stranger("POST /v1/export"))


@pytest.fixture
def default_port(own_network):
    with socket.create_server(("127.0.0.1", 7433)) as listener:
        listener.settimeout(PATIENCE_S)
        yield listener


CLIENTS = {
    "program": [PROGRAM, "devices"],
    "python": [sys.executable, "-c", "import kernmill; kernmill.Client().devices()"],
}


def heard_by(owner, listener, words, **variables):
    """Runs a client. Root listens and `owner` accepts, as with socket activation."""
    env = {"PYTHONPATH": str(ROOT / "clients/python"), "KERNMILL_TOKEN": "mine"} | variables
    env["XDG_CACHE_HOME"] = "/dev/null"  # No private daemon can start, so the client says why it wanted one.
    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(command, *words[1:], program=words[0], env=env)
        while not select.select([listener], [], [], 0.1)[0]:
            # It may have connected and ended since.
            ended = client.done() and not select.select([listener], [], [], 0)[0]
            assert not ended, f"the client never connected: {client.result().stderr}"
        with acting_as(owner):
            connection, _ = listener.accept()
        with connection:
            heard = connection.recv(4096)
        return heard, client.result().stderr


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_client_with_no_url_tells_another_users_daemon_nothing(default_port, client):
    heard, complaint = heard_by(STRANGER, default_port, client)
    assert heard == b""
    assert f"another user, with the id {STRANGER}" in complaint
    assert b"Bearer mine" in heard_by(0, default_port, client)[0]
    assert b"Bearer mine" in heard_by(STRANGER, default_port, client, KERNMILL_URL="127.0.0.1:7433")[0]


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_client_with_no_url_uses_the_system_service(default_port, client, tmp_path):
    (tmp_path / "passwd").write_text(f"kernmill:x:{SERVICE}:{SERVICE}::/:/bin/false\n")
    script = 'mount --bind "$0" /etc/passwd && exec "$@"'
    installed = ["unshare", "--mount", "sh", "-c", script, tmp_path / "passwd", *client]
    assert b"Bearer mine" in heard_by(SERVICE, default_port, installed)[0]


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_users_whom_a_namespace_does_not_map_are_not_taken_for_one(default_port, client):
    heard, complaint = heard_by(STRANGER, default_port, ["unshare", "--user", *client])
    assert heard == b""
    assert "does not tell whose it is" in complaint


def test_the_curl_example_has_no_default(default_port):
    result = command(program=EXAMPLES / "curl.sh")
    assert (result.returncode, "KERNMILL_URL" in result.stderr) == (1, True)


@pytest.mark.parametrize("name", [".", "store", "workers"])
def test_a_folder_that_another_user_made_first_is_refused(tmp_path, name):
    theirs = tmp_path / name
    theirs.mkdir(exist_ok=True)
    os.chown(theirs, STRANGER, STRANGER)
    result = command("serve", "--listen", "127.0.0.1:0", "--data", tmp_path)
    assert (result.returncode, f"{theirs} belongs to user {STRANGER}" in result.stderr) == (2, True)
    assert list(theirs.iterdir()) == []


def test_a_writable_file_in_a_closed_folder_names_the_folder(daemon, tmp_path):
    file = tmp_path / "bundle"
    file.write_text("kept")
    tmp_path.chmod(0o555)
    words = "--bounding-set=-dac_override", PROGRAM, "export", file, "--url", daemon.url
    assert f"in the folder {tmp_path}: Permission denied" in command(*words, program="setpriv").stderr
    assert file.read_text() == "kept"


def test_a_file_that_is_a_mount_point_is_written_in_place(daemon, tmp_path):
    if command("--mount", "true", program="unshare").returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    file = tmp_path / "bundle"
    file.touch()
    script = 'mount --bind "$1" "$1" && "$0" export "$1" --url "$2"'
    result = command("--mount", "sh", "-c", script, PROGRAM, file, daemon.url, program="unshare")
    assert result.returncode == 0, result.stderr
    assert (file.read_bytes()[:4], list(tmp_path.iterdir())) == (b"\x28\xb5\x2f\xfd", [file])
