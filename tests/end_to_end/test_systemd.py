"""The daemon's side of systemd's protocols. test_deploy.py covers the units themselves."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from harness import PATIENCE_S, PROGRAM

# What systemd does for a service: the sockets become descriptors 3 and up of the process that it names.
ACTIVATE = """
import os, sys
passed = [int(word) for word in sys.argv[1].split(",")]
for place, descriptor in enumerate(passed, 3):
    os.dup2(descriptor, place)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(passed)))
os.execv(sys.argv[2], sys.argv[2:])
"""


def activated_with(*sockets):
    descriptors = [one.fileno() for one in sockets]
    launcher = [sys.executable, "-c", ACTIVATE, ",".join(map(str, descriptors)), PROGRAM, "serve"]
    return launcher, descriptors


def test_it_reports_that_it_is_ready_alive_reloading_and_stopping(start, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE_S)
        messages = iter(lambda: manager.recv(4096).decode(), None)
        changes = (message for message in messages if message != "WATCHDOG=1")
        flags = "--listen", "127.0.0.1:0", "--data", tmp_path, "--devices", "none"
        daemon = start(*flags, env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "400000"})

        assert next(messages) == f"READY=1\nSTATUS=listening on {daemon.url}"
        assert [next(messages) for _ in range(3)] == ["WATCHDOG=1"] * 3
        daemon.process.send_signal(signal.SIGHUP)
        assert [next(changes), next(changes)] == ["RELOADING=1", "READY=1"]
        assert daemon.get("/healthz")["alive"]
        daemon.process.terminate()
        assert next(changes) == "STOPPING=1"
        assert daemon.process.wait(PATIENCE_S) == 0


def test_a_passed_socket_keeps_its_clients_across_a_restart(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        launcher, descriptors = activated_with(listener)
        for _ in range(2):
            with socket.create_connection(listener.getsockname(), PATIENCE_S) as early:
                early.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                daemon = start(
                    "--data", tmp_path, "--devices", "none", launcher=launcher, pass_fds=descriptors
                )
                assert daemon.url == f"http://127.0.0.1:{listener.getsockname()[1]}"
                assert json.loads(early.makefile().readlines()[-1]) == {"alive": True}
            assert daemon.stop() == 0


@pytest.mark.parametrize(
    ("hosts", "words"), [(["0.0.0.0"], "--token-file"), (["127.0.0.1"] * 2, "exactly one ListenStream=")]
)
def test_a_passed_socket_is_held_to_the_same_rules(tmp_path, hosts, words):
    listeners = [socket.create_server((host, 0)) for host in hosts]
    launcher, descriptors = activated_with(*listeners)
    result = subprocess.run(
        [*launcher, "--data", tmp_path],
        pass_fds=descriptors,
        capture_output=True,
        timeout=PATIENCE_S,
        check=False,
    )
    for listener in listeners:
        listener.close()
    assert result.returncode == 2
    assert words in result.stderr.decode()
