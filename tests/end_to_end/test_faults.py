"""A real daemon on a disk that is full, read-only, noexec or damaged, and on a device that has gone."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import PROGRAM, command, eventually
from workloads import random_inputs, scaling


class Disk:
    """A small file system, mounted in a namespace of its own, where that takes no privilege."""

    def __init__(self, folder, keeper):
        self.folder = folder
        self.enter = ["nsenter", "--target", str(keeper.pid), "--user", "--mount", "--preserve-credentials"]
        self.ballast = Path(f"/proc/{keeper.pid}/root{folder}/ballast")

    def remount(self, mode):
        subprocess.run([*self.enter, "mount", "-o", f"remount,bind,{mode}", self.folder], check=True)

    def fill(self):
        with pytest.raises(OSError, match="No space left"), self.ballast.open("ab") as ballast:
            ballast.write(bytes(64 << 20))


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=64m disk "$0" && echo mounted && exec cat'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("this system lets no user mount a file system in a namespace")
        yield Disk(folder, keeper)


@pytest.fixture
def start_on_disk(start, disk, tmp_path):
    def start_daemon(*more):
        with (tmp_path / "log").open("w") as log:
            flags = ["--listen", "127.0.0.1:0", "--data", disk.folder, *more]
            return start(*flags, launcher=[*disk.enter, PROGRAM, "serve"], stderr=log)

    return start_daemon


def trouble(daemon):
    response = daemon.request("GET", "/readyz")
    return None if response.status == 200 else json.loads(response.data)["detail"]


def assert_scales(daemon, factor):
    inputs = random_inputs(scaling(factor))
    np.testing.assert_array_equal(daemon.run(scaling(factor), "auto", inputs), factor * inputs["x"])


def test_a_full_disk_fails_no_request_and_writing_resumes(start_on_disk, disk, tmp_path):
    daemon = start_on_disk()
    daemon.compile(scaling(2))
    # Workers move off a full disk, which frees a little of it.
    for factor in (3, 4):
        disk.fill()
        assert daemon.compile(scaling(factor))["origin"] == "compiled"
    assert_scales(daemon, 4)
    assert "No space left on device" in trouble(daemon)
    assert "No space left on device" in (tmp_path / "log").read_text()

    disk.ballast.unlink()
    eventually(lambda: trouble(daemon) is None)
    daemon.kill()

    disk.fill()
    daemon = start_on_disk()
    assert "No space left on device" in trouble(daemon)
    assert [daemon.compile(scaling(factor))["origin"] for factor in (2, 4)] == ["cache", "cache"]
    assert daemon.stop() == 0


def test_a_daemon_starts_on_a_read_only_disk_and_writes_once_it_can(start_on_disk, disk):
    daemon = start_on_disk()
    key = daemon.compile(scaling(2))["key"]
    assert daemon.stop() == 0

    disk.remount("ro")
    daemon = start_on_disk()
    assert "Read-only file system" in trouble(daemon)
    assert daemon.compile(scaling(2))["origin"] == "cache"
    assert daemon.compile(scaling(4))["origin"] == "compiled"
    assert "Read-only file system" in daemon.cli("delete", key, status=3).stderr

    disk.remount("rw")
    eventually(lambda: trouble(daemon) is None)
    daemon.kill()
    assert start_on_disk().get("/v1/stats")["entries"] == 2


@pytest.fixture
def pocl(daemon):
    """The id of a device whose driver writes each kernel to a file, and runs it from there."""
    for device in daemon.get("/v1/devices")["devices"]:
        (launch,) = daemon.compile(scaling(71), device=device["id"])["plan"]["launches"]
        if daemon.request("GET", f"/v1/binaries/{launch['binary']}").data.startswith(b"poclbin"):
            return device["id"]
    return pytest.skip("this machine has no PoCL")


def import_plan(workload, device, builder, receiver):
    builder.compile(workload, device=device)
    bundle = builder.request("POST", "/v1/export", {"workloads": [workload]}).data
    assert receiver.call("POST", "/v1/import", bundle)["imported"] > 0


def test_a_plan_is_checked_and_served_from_a_noexec_disk(start_on_disk, disk, daemon, pocl):
    disk.remount("noexec")
    production = start_on_disk()
    import_plan(scaling(71), pocl, daemon, production)
    assert production.compile(scaling(71), device=pocl)["origin"] == "cache"


def test_a_machine_that_can_run_no_kernel_says_so_and_keeps_its_plans(start, disk, daemon, pocl):
    subprocess.run([*disk.enter, "mount", "-t", "tmpfs", "-o", "noexec", "shm", "/dev/shm"], check=True)
    disk.remount("noexec")
    flags = ["--listen", "127.0.0.1:0", "--data", disk.folder, "--no-compile"]
    production = start(*flags, launcher=[*disk.enter, PROGRAM, "serve"], env={"TMPDIR": str(disk.folder)})
    import_plan(scaling(71), pocl, daemon, production)
    request = {"workload": scaling(71), "device": pocl}
    assert production.problem(request)["status"] == 503
    assert "keeps failing" in trouble(production)

    disk.remount("exec")
    assert production.call("POST", "/v1/compile", request)["origin"] == "cache"
    eventually(lambda: trouble(production) is None)


def test_a_worker_that_has_gone_bad_costs_no_imported_plan(start, daemon, pocl, tmp_path):
    production = start("--listen", "127.0.0.1:0", "--data", tmp_path / "data", "--no-compile")
    for factor in (71, 72):
        import_plan(scaling(factor), pocl, daemon, production)
    production.compile(scaling(71), device=pocl)
    for worker in production.workers():
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (0, 0))  # It dies when it next loads a kernel.
    assert production.compile(scaling(72), device=pocl)["origin"] == "cache"
    assert production.get("/v1/stats")["trials"] == 3


def test_a_daemon_that_compiles_nothing_is_ready_on_a_read_only_disk(start_on_disk, disk):
    daemon = start_on_disk()
    daemon.compile(scaling(2))
    assert daemon.stop() == 0

    disk.remount("ro")
    daemon = start_on_disk("--no-compile")
    assert daemon.compile(scaling(2))["origin"] == "cache"
    assert "Read-only file system" in daemon.get("/readyz")["store"]
    assert daemon.stop() == 0
    hub = start_on_disk("--devices", "none")
    assert trouble(hub) is None
    assert hub.stop() == 0

    disk.remount("rw")
    disk.fill()
    assert "No space left on device" in trouble(start_on_disk("--no-compile"))


def test_verify_finds_damage_and_a_lost_plan_is_made_again(start, tmp_path):
    daemon = start()
    daemon.compile(scaling(2))
    assert "is sound, and has 1 plan" in daemon.cli("verify").stdout
    (table,) = (tmp_path / "data/store/rocksdb").glob("*.sst")
    with table.open("r+b") as file:
        file.seek(table.stat().st_size // 4)
        file.write(b"damage")

    assert "it has 0 plans, and lost 1" in daemon.cli("verify", status=1).stdout
    assert (tmp_path / "data/store/damaged" / table.name).exists()
    assert daemon.compile(scaling(2))["origin"] == "compiled"
    assert_scales(daemon, 2)
    daemon.cli("verify")


def test_a_store_of_a_newer_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/format").write_text("2\n2\n")
    result = command("serve", "--listen", "127.0.0.1:0", "--data", tmp_path)
    assert (result.returncode, "upgrade Kernmill" in result.stderr) == (2, True)
    assert [file.name for file in tmp_path.rglob("*")] == ["store", "format"]


def test_a_device_that_has_gone_is_named_until_it_is_back(start, tmp_path):
    vendors = Path(shutil.copytree("/etc/OpenCL/vendors", tmp_path / "vendors"))
    flags = ["--listen", "127.0.0.1:0", "--data", tmp_path / "data", "--devices", "opencl"]
    daemon = start(*flags, env={"OCL_ICD_VENDORS": str(vendors), "OCL_ICD_FILENAMES": ""})
    hidden = vendors.rename(tmp_path / "hidden")
    for factor in (2, 3, 4):
        assert daemon.problem({"workload": scaling(factor)})["status"] == 503
    assert "keeps failing" in eventually(lambda: trouble(daemon))

    hidden.rename(vendors)
    eventually(lambda: daemon.request("POST", "/v1/compile", {"workload": scaling(2)}).status == 200)
    assert trouble(daemon) is None
