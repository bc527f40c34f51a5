"""Fetching files and reading their metadata, through the cache."""

import hashlib
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from envaudit.index.client import IndexFile
from envaudit.index.errors import IndexFault, TooLarge, UnusableFile
from envaudit.model.limits import MIB
from tests.index.server import Reply, zip_bytes
from tests.support import with_small_disk

BULK = random.Random(0).randbytes(2 * MIB)


def fetch(index, max_bytes=MIB):
    return index.fetch(*index.files("maze"), max_bytes)


def metadata(index):
    return index.metadata(*index.files("maze"))


def locked(published, url):
    return IndexFile(
        project="maze",
        version="1.0",
        filename=published.filename,
        kind="wheel",
        url=url,
        hashes={"sha256": published.sha256},
    )


def test_a_locked_file_is_fetched_once_and_without_a_listing(index_server, client):
    wheel = index_server.add_wheel("maze", "1.0")
    for _ in range(2):
        path = client().fetch(locked(wheel, index_server.origin + wheel.path), MIB)
        assert (path.name, path.read_bytes()) == (wheel.filename, wheel.content)
    assert index_server.requests == [wheel.path]


def test_runs_can_share_the_cache(index_server, client):
    wheel = index_server.add_wheel("maze", "1.0", {"bulk": BULK})
    with ThreadPoolExecutor(8) as pool:
        contents = set(pool.map(lambda _: fetch(client(), 3 * MIB).read_bytes(), range(8)))
    assert contents == {wheel.content}


@pytest.mark.parametrize("damage", ["bytes", "folder"])
def test_a_damaged_cache_is_repaired(index_server, client, cache, damage):
    wheel = index_server.add_wheel("maze", "1.0")
    fetch(client())
    metadata(client())
    for path in cache.glob("*/*"):
        if damage == "bytes":
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        else:
            path.unlink()
            path.mkdir()
    assert fetch(client()).read_bytes() == wheel.content
    assert metadata(client()) == wheel.metadata


def test_what_is_unused_for_30_days_goes(index_server, client, cache):
    index_server.add_wheel("maze", "1.0")
    index_server.add_wheel("walls", "1.0")
    index = client()
    unused = index.fetch(*index.files("walls"), MIB)
    fetch(index)
    for entry in cache.iterdir():
        os.utime(entry, (time.time() - 31 * 24 * 3600,) * 2)
    used = fetch(index)
    client()
    assert (used.exists(), unused.exists()) == (True, False)


def test_a_cache_that_cannot_be_written(index_server, client, cache):
    index_server.add_wheel("maze", "1.0")
    cache.touch()
    for action in (fetch, metadata):
        with pytest.raises(IndexFault, match="ENVAUDIT_CACHE_DIR"):
            action(client())


def test_a_full_cache(tmp_path, index_server):
    index_server.add_wheel("maze", "1.0", {"bulk": BULK})
    script = f"ENVAUDIT_CACHE_DIR=disk {sys.executable} -m envaudit scan pypi:maze"
    result = with_small_disk(tmp_path / "disk", 256, script)
    assert result.returncode == 4
    assert "No space left" in " ".join(result.stderr.split())


@pytest.mark.parametrize("form", ["json", "html"])
def test_other_bytes_are_refused_and_not_kept(index_server, client, cache, form):
    index_server.form = form
    wheel = index_server.add_wheel("maze", "1.0")
    wheel.swap(wheel.content[::-1])
    with pytest.raises(IndexFault, match="sha256"):
        fetch(client())
    assert not list(cache.rglob("*.whl"))


def test_a_file_without_a_hash_is_fetched_by_each_run(index_server, client):
    index_server.hashes = False
    wheel = index_server.add_wheel("maze", "1.0")
    for content in (wheel.content, b"PK other"):
        wheel.swap(content, restate=True)
        index = client()
        assert index.sha256(*index.files("maze"), MIB) == wheel.sha256
        assert fetch(index).read_bytes() == content
    assert index_server.requests.count(wheel.path) == 2


@pytest.mark.parametrize("fault", ["login", "truncated", Reply(200)])
def test_a_fault_is_seen_without_a_hash_or_a_size(index_server, client, fault):
    index_server.form, index_server.hashes, index_server.metadata_files = "html", False, False
    index_server.fail(index_server.add_wheel("maze", "1.0").path, fault)
    with pytest.raises(IndexFault):
        metadata(client())


def test_another_algorithm_is_checked_too(index_server, client):
    wheel = index_server.add_wheel("maze", "1.0")
    (file,) = client().files("maze")
    right = replace(file, hashes={"md5": hashlib.md5(wheel.content).hexdigest()})
    assert client().sha256(right, MIB) == wheel.sha256
    with pytest.raises(IndexFault, match="md5"):
        client().sha256(replace(file, hashes={"md5": "0" * 32}), MIB)


@pytest.mark.parametrize("form", ["json", "html"])
def test_a_file_that_is_too_large_whether_cached_or_not(index_server, client, form):
    index_server.form = form
    index_server.add_wheel("maze", "1.0", {"bulk": BULK})
    for _ in range(2):
        with pytest.raises(TooLarge):
            fetch(client())
        fetch(client(), 3 * MIB)


def test_more_than_the_stated_size_is_the_fault_of_the_index(index_server, client):
    index_server.add_wheel("maze", "1.0").swap(b"PK" + BULK)
    with pytest.raises(IndexFault):
        fetch(client())


def test_a_local_file_is_not_read_for_a_remote_index(tmp_path, index_server, client):
    wheel = index_server.add_wheel("maze", "1.0")
    url = (index_server.write_to(tmp_path / "local") / "maze" / wheel.filename).as_uri()
    with pytest.raises(IndexFault, match="not a file of an index in a folder"):
        client().fetch(locked(wheel, url), MIB)
    index_server.fail(wheel.path, Reply(302, headers={"Location": url}))
    with pytest.raises(IndexFault, match="not an http"):
        fetch(client())


@pytest.mark.parametrize("form", ["json", "html"])
@pytest.mark.parametrize("way", ["file", "missing file", "ranges", "refused ranges", "whole"])
def test_metadata_comes_the_cheapest_way_and_once(index_server, client, way, form):
    index_server.form = form
    index_server.metadata_files = "file" in way
    index_server.ranges = way != "whole"
    wheel = index_server.add_wheel("maze", "1.0", {"bulk": BULK}, requires=["walls"])
    if way == "missing file":
        index_server.fail("*.metadata", 404)
    if way == "refused ranges":
        index_server.fail(wheel.path, 416, times=1)
    assert metadata(client()) == wheel.metadata
    assert (index_server.bytes_sent > MIB) == (way in ("whole", "refused ranges"))
    assert (wheel.path in index_server.requests) == (way != "file")
    index_server.requests.clear()
    assert metadata(client()) == wheel.metadata
    assert index_server.requests == ["/simple/maze/"]


def test_metadata_far_from_the_end_of_a_long_listing(index_server, client):
    members = {"maze-1.0.dist-info/METADATA": "Name: maze\n", "bulk": BULK}
    members |= {f"maze/level_{number}.py": "" for number in range(4000)}
    index_server.add_file("maze", "maze-1.0-py3-none-any.whl", zip_bytes(members))
    assert metadata(client()) == b"Name: maze\n"
    assert index_server.bytes_sent < MIB


@pytest.mark.parametrize("fault", [503, "truncated", "login", Reply(200, b"Name: other\n")])
def test_a_fault_of_the_metadata_file(index_server, client, fault):
    index_server.add_wheel("maze", "1.0")
    index_server.fail("*.metadata", fault)
    with pytest.raises(IndexFault):
        metadata(client())


@pytest.mark.parametrize("fault", [503, 404, 401, "truncated", "login", "reset"])
def test_a_fault_while_reading_in_parts(index_server, client, fault):
    index_server.metadata_files = False
    index_server.fail(index_server.add_wheel("maze", "1.0", {"bulk": BULK}).path, fault)
    with pytest.raises(IndexFault):
        metadata(client())


def test_metadata_from_a_swapped_wheel_is_forgotten(index_server, client):
    index_server.form, index_server.metadata_files = "html", False
    wheel = index_server.add_wheel("maze", "1.0")
    right = wheel.content
    wheel.swap(zip_bytes({"maze-1.0.dist-info/METADATA": "Name: other\n"}))
    metadata(client())
    with pytest.raises(IndexFault):
        fetch(client())
    wheel.swap(right)
    assert metadata(client()) == wheel.metadata


@pytest.mark.parametrize(
    "members",
    [
        None,
        {"maze.py": ""},
        {"a.dist-info/METADATA": "", "b.dist-info/METADATA": ""},
        {"a.dist-info/METADATA": " " * (17 * MIB)},
    ],
)
def test_a_bad_wheel_is_to_blame_only_if_it_has_the_stated_hash(index_server, client, members):
    index_server.form, index_server.metadata_files = "html", False
    wheel = index_server.add_wheel("maze", "1.0")
    wheel.swap(zip_bytes(members) if members else b"no zip")
    with pytest.raises(IndexFault):
        metadata(client())
    wheel.swap(wheel.content, restate=True)
    with pytest.raises(UnusableFile):
        metadata(client())


def test_offline_only_the_cache_is_used(index_server, client, monkeypatch):
    wheel = index_server.add_wheel("maze", "1.0")
    index_server.add_wheel("walls", "1.0")
    fetch(client())
    index_server.requests.clear()
    monkeypatch.setenv("UV_OFFLINE", "true")
    assert (fetch(client()).read_bytes(), metadata(client())) == (wheel.content, wheel.metadata)
    with pytest.raises(IndexFault, match="UV_OFFLINE"):
        client().files("walls")
    assert not index_server.requests
