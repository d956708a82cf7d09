"""Tokens and TLS, with a real daemon. tests/api covers each route's scope."""

import json
import re
import shutil
import signal
import socket
import sys

import pytest

from harness import EXAMPLES, PROGRAM, ROOT, command, eventually
from workloads import scaling


def make_certificate(folder, name):
    files = folder / f"{name}.pem", folder / f"{name}.key"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    )
    made = command(
        *request.split(), "-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1], program="openssl"
    )
    assert made.returncode == 0, made.stderr
    return files


@pytest.fixture
def local(tmp_path):
    return "--listen", "127.0.0.1:0", "--data", tmp_path / "data"


def test_tokens_are_read_again_on_sighup_and_never_logged(start, local, tmp_path):
    tokens, log = tmp_path / "tokens", tmp_path / "log"
    tokens.write_text("compile secret-1\r\nread secret-2\r\n", "utf-16")  # As PowerShell writes it.
    with log.open("w") as stderr:
        daemon = start(*local, "--token-file", tokens, "--log-level", "debug", stderr=stderr)

    def ask(token):
        env = {"KERNMILL_URL": daemon.url, "KERNMILL_TOKEN": token}
        return command("compile", "-", "--tune", "off", stdin=json.dumps(scaling(2)), env=env)

    def reload(text, logged):
        tokens.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: logged in log.read_text())

    assert "set KERNMILL_TOKEN" in ask("").stderr
    assert "takes the scope `compile`" in ask("secret-2").stderr
    assert [ask(f"secret-{number}").returncode for number in (1, 2, 3)] == [0, 0, 1]
    reload("secret-3 read\n", "line 1")
    assert [ask(f"secret-{number}").returncode for number in (1, 3)] == [0, 1]
    reload("read secret-3\n", "again")
    assert [ask(f"secret-{number}").returncode for number in (1, 3)] == [1, 0]
    assert daemon.stop() == 0
    assert "secret" not in log.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen", "0.0.0.0:0"], "--token-file"),
        (["--listen", "[::]:0"], "--token-file"),
        (["--token-file", "missing"], "No such file"),
        (["--token-file", "/dev/null"], "holds no token"),
        (["--token-file", ""], "--token-file"),
        (["--anonymous-scopes", "root"], "compile, custom"),
        (["--tls-key", "key.pem"], "both"),
        (["--tls-certificate", __file__, "--tls-key", __file__], "PEM"),
    ],
)
def test_a_daemon_that_would_be_open_by_mistake_does_not_start(tmp_path, flags, words):
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    result = command("serve", "--data", tmp_path / "data", *listen, *flags)
    assert result.returncode == 2
    assert words in result.stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "client",
    [
        [PROGRAM, "devices"],
        [sys.executable, "-c", "import kernmill; kernmill.Client().devices()"],
        [EXAMPLES / "curl.sh"],
    ],
    ids=["program", "python", "curl"],
)
def test_a_token_goes_to_another_host_only_over_tls(daemon, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        env = {"PYTHONPATH": str(ROOT / "clients/python"), "KERNMILL_TOKEN": "mine"}
        env |= {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": "", "NO_PROXY": ""}

        def run(url, **variables):
            return command(*client[1:], program=client[0], env=env | {"KERNMILL_URL": url} | variables)

        # It is no name that DNS can hold, so nothing leaves the machine.
        elsewhere = "http://127." + "x" * 64
        refusal = "in the clear|not supported or disabled"
        assert re.search(refusal, run(elsewhere).stderr)
        assert re.search(refusal, run(elsewhere, KERNMILL_ALLOW_PLAIN_HTTP="0").stderr)
        assert not re.search(refusal, run(elsewhere, KERNMILL_ALLOW_PLAIN_HTTP="1").stderr)
        assert not re.search(refusal, run(elsewhere, KERNMILL_TOKEN="").stderr)
        assert run(daemon.url).returncode == 0  # And so not through the proxy, which takes no connection.


def test_clients_verify_the_certificate_and_sighup_renews_it(start, local, tmp_path):
    first, second = make_certificate(tmp_path, "first"), make_certificate(tmp_path, "second")
    served = [shutil.copy(file, tmp_path / f"served{file.suffix}") for file in first]
    daemon = start(*local, "--tls-certificate", served[0], "--tls-key", served[1])
    assert daemon.url.startswith("https://")

    def run(authority, url=daemon.url):
        env = {"KERNMILL_URL": url, "KERNMILL_CA_FILE": str(authority)}
        return command("run", "-", "--tune", "off", stdin=json.dumps(scaling(2)), env=env)

    assert run(first[0]).returncode == 0
    for refused in (run(""), run(second[0]), run(first[0], daemon.url.replace("127.0.0.1", "localhost"))):
        assert refused.returncode == 3
        assert "KERNMILL_CA_FILE" in refused.stderr
    assert "use https://" in run(first[0], daemon.url.replace("https", "http")).stderr

    for new, old in zip(second, served, strict=True):
        shutil.copy(new, old)
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: run(second[0]).returncode == 0)
    assert run(first[0]).returncode == 3
    assert daemon.stop() == 0
