"""Who can read the data folder, and what the log says of changes to it."""

import re
import stat

from harness import eventually


def empty(columns=1):
    """A workload whose plan needs no compile."""
    return {"op": "softmax", "inputs": {"x": [0, columns]}}


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_new_data_folder_is_private_and_an_open_one_is_closed(start, tmp_path):
    data = tmp_path / "data"
    assert start(umask=0).stop() == 0
    assert [path for path in (data, *data.rglob("*")) if not is_private(path)] == []

    folders = [data, data / "store", data / "workers"]
    for folder in folders:
        folder.chmod(0o755)
    start()
    assert all(map(is_private, folders))


def test_a_folder_that_holds_other_things_keeps_its_mode(start, tmp_path):
    data = tmp_path / "data"
    for folder in (data, data / "photos", data / "store", data / "workers"):
        folder.mkdir()
        folder.chmod(0o755)
    start()
    assert [is_private(data / name) for name in (".", "photos", "store", "workers")] == [
        False,
        False,
        True,
        True,
    ]


def test_every_change_to_what_is_served_is_logged_with_a_zone(start, tmp_path):
    with (tmp_path / "log").open("w") as log:
        daemon = start("--listen", "127.0.0.1:0", "--data", tmp_path / "data", "--max-size", "1M", stderr=log)
    key = daemon.compile(empty())["key"]
    daemon.cli("export", tmp_path / "bundle")
    for verb in ("pin", "unpin", "delete"):
        daemon.cli(verb, key)
    daemon.cli("import", tmp_path / "bundle")
    daemon.cli("import", tmp_path / "bundle", "--replace")
    assert "until it is unpinned" in daemon.cli("explain", key[:12]).stdout
    daemon.problem({"workload": empty(2), "cached_only": True})
    columns = iter(range(3, 10**6))
    eventually(
        lambda: (
            [daemon.compile(empty(next(columns))) for _ in range(100)]
            and "evicted" in (tmp_path / "log").read_text()
        )
    )

    text = (tmp_path / "log").read_text()
    expected = [f"{key}) is {done}" for done in ("pinned", "unpinned", "deleted")]
    expected += [
        "imported 0 of a bundle's 1",
        "with --replace",
        "no plan is cached for softmax",
        "--max-size of 1048576",
    ]
    assert [line for line in expected if line not in text] == []
    assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d info: ", text)
