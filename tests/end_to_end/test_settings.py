"""Slips in a command line or a settings file, and the files that commands write."""

import json
import os
import stat

import pytest

from harness import PROGRAM, command, eventually
from workloads import scaling


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "--config", ""],
        ["serve", "--trusted-keys", ""],
        ["serve", "--upstream", ""],
        ["devices", "--url", ""],
        ["--ca-file", "", "devices"],
        ["export", "bundle", "--manifest", ""],
        ["delete", "manifest.json", "--only", ""],
        ["warm", "manifest.json", "--check", "--device", ""],
        ["compile", "workload.json", "--budget", ""],
        ["jobs", "--follow", ""],
        ["serve", "--listen", "nowhere", "--data=", "--config=kernmill.toml"],
        ["compile", "--only=", "workload.json"],
    ],
)
def test_an_unset_variable_is_not_an_option_left_out(words):
    result = command(*words, env={"KERNMILL_URL": "127.0.0.1:0"})
    assert (result.returncode, "the value is empty" in result.stderr) == (2, True), result.stderr


def test_an_option_is_not_taken_for_the_value_of_the_one_before():
    result = command("warm", "manifest.json", "--ca-file", "--check", env={"KERNMILL_URL": "127.0.0.1:0"})
    assert (result.returncode, "missing before --check" in result.stderr) == (2, True), result.stderr


def test_keygen_needs_no_usable_daemon(tmp_path):
    env = {"KERNMILL_URL": "http://hub.invalid", "KERNMILL_TOKEN": "secret"}
    assert "PUBLIC KEY" in command("keygen", tmp_path / "key", env=env).stdout


def test_a_driver_that_is_late_is_worth_a_restart(tmp_path):
    words = "serve", "--listen", "127.0.0.1:0", "--data", tmp_path, "--devices", "cuda:0"
    result = command(*words, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, "no such device" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("max-size = 20", "only 20 bytes"),
        ("max-size = 20480", "with its unit"),
        ('max-size = "1K"', "only 1024 bytes"),
        ("tune-memory = 4", "with its unit"),
        ('tune-memory = "0.5"', "more than 0"),
        ('devices = "opencl:99"', "no such device"),
        ('token-file = ""', "empty"),
        ('no-compile = ""', "--no-compile"),
        ("devices = []", "empty"),
        ("no-compile = false\nno_compile = true", "twice"),
        ('token-file = "absent"', "No such file"),
        ('signing-key = "absent"', "absent"),
        ('upstream = "hub"', "http://"),
        ('devices = "tpu"', "no such device"),
    ],
)
def test_bad_settings_exit_with_the_status_that_systemd_does_not_restart(tmp_path, lines, cause):
    (tmp_path / "settings").write_text(f'listen = "127.0.0.1:0"\ndata = "data"\n{lines}\n')
    result = command("serve", "--config", tmp_path / "settings")
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_a_data_folder_that_cannot_be_made_is_a_bad_setting():
    result = command("serve", "--listen", "127.0.0.1:0", "--data", __file__)
    assert (result.returncode, "Not a directory" in result.stderr) == (2, True), result.stderr


def test_a_variable_is_only_the_default_of_its_setting(tmp_path):
    def complaint(line):
        (tmp_path / "settings").write_text(f'listen = "nowhere"\n{line}\n')
        return command("serve", "--config", tmp_path / "settings", env={"KERNMILL_CONFINEMENT": "of"}).stderr

    assert "KERNMILL_CONFINEMENT" in complaint("")
    assert "nowhere" in complaint('confinement = "required"')


@pytest.mark.parametrize("words", [["export"], ["run", "-", "--tune", "off", "-o"]], ids=["export", "run"])
def test_a_file_is_replaced_whole_or_not_at_all(daemon, tmp_path, words):
    workload = json.dumps(scaling(601, [1024, 1024]))
    old, link = tmp_path / "old", tmp_path / "link"
    old.write_text("kept")
    old.chmod(0o640)
    link.symlink_to("old")
    daemon.cli("run", "-", "--tune", "off", stdin=workload)

    room = 1000 if words == ["export"] else 2 << 20  # The driver writes files of its own.
    limited = f"--fsize={room}", PROGRAM, *words, link, "--url", daemon.url
    failed = command(*limited, program="prlimit", stdin=workload)
    assert f"cannot write {link}: File too large" in failed.stderr
    assert old.read_text() == "kept"

    daemon.cli(*words, link, stdin=workload)
    assert old.stat().st_size > room
    assert stat.S_IMODE(old.stat().st_mode) == 0o640
    assert (link.is_symlink(), sorted(tmp_path.iterdir())) == (True, [link, old])


def test_a_descriptor_is_written_through(daemon, tmp_path):
    with (tmp_path / "bundle").open("w+b") as file:
        daemon.cli("export", f"/proc/{os.getpid()}/fd/{file.fileno()}")
        assert file.read(4) == b"\x28\xb5\x2f\xfd"


def test_a_hub_at_the_unspecified_address_is_on_this_machine(machine, tmp_path):
    """So a token may go there without TLS, as it may from a client."""
    token = "the-token-of-this-test"
    (tmp_path / "tokens").write_text(f"admin {token}\n")
    hub = machine("hub", "--devices", "none", "--token-file", tmp_path / "tokens")
    url = hub.url.replace("127.0.0.1", "0.0.0.0")
    member = machine("member", "--upstream", url, env={"KERNMILL_UPSTREAM_TOKEN": token})
    member.compile(scaling(602))
    eventually(lambda: member.get("/v1/stats")["upstream"]["sent"] == 1)
