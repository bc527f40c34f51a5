"""Listing a project: both forms of page, several indexes, and what counts as no such project."""

import functools
import gzip
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from packaging.specifiers import SpecifierSet

from envaudit.index.client import newest_release
from envaudit.index.errors import IndexFault, UnknownProject
from envaudit.index.setting import index_identity, index_is_local
from envaudit.model.limits import MIB
from tests.index.server import LOGIN_PAGE, IndexServer, Reply


def versions(files):
    return [file.version for file in files]


@pytest.fixture
def private(index_server, monkeypatch):
    """An index that is asked before `index_server`."""
    with IndexServer() as server:
        monkeypatch.setenv("UV_INDEX", f"own={server.url}")
        yield server


@pytest.mark.parametrize("form", ["json", "html"])
def test_what_a_page_states(index_server, client, form):
    index_server.form = form
    wheel = index_server.add_wheel("my-maze", "1.10", requires_python=">=3.12", yanked=True)
    index_server.add_sdist("my-maze", "1.9", uploaded="2024-05-01T10:00:00")
    old, new = client().files("My.Maze")
    assert (old.project, old.version, old.kind, old.yanked) == ("my-maze", "1.9", "sdist", False)
    assert (old.uploaded, old.metadata_hashes) == (datetime(2024, 5, 1, 10, tzinfo=UTC), None)
    assert (new.kind, new.yanked, new.hashes) == ("wheel", True, {"sha256": wheel.sha256})
    assert new.url == index_server.origin + wheel.path
    assert (new.supports("3.11.7"), new.supports("3.13.0")) == (False, True)


@pytest.mark.parametrize("form", ["json", "html"])
def test_only_the_projects_own_wheels_and_sdists_are_listed(index_server, client, form):
    index_server.form = form
    for filename in (
        "My.Maze-1.0.zip",
        "my_maze-2.0+cpu-1-py3-none-any.whl",
        "my_maze-3.0-py2.7.egg",
        "my_maze-4.0.win32.zip",
        "my_maze-5.0-py3.whl",
        "my_maze_tools-6.0.tar.gz",
        "my_maze-7.0-py3-none-a ny.whl",
    ):
        index_server.add_file("my-maze", filename, b"PK")
    assert versions(client().files("my-maze")) == ["1.0", "2.0+cpu"]


def test_a_compressed_page_behind_a_redirect_with_a_base(index_server, client):
    page = gzip.compress(b'<base href="../pool/"><a href="maze-1.0%2Bcpu.zip">Download</a>')
    index_server.fail("/simple/maze/", Reply(301, headers={"Location": "/new/maze/"}))
    index_server.fail("/new/maze/", Reply(200, page, {"Content-Encoding": "gzip"}))
    (file,) = client().files("maze")
    assert file.url == f"{index_server.origin}/new/pool/maze-1.0%2Bcpu.zip"


def test_threads_share_listings_and_connections(index_server, client):
    names = [f"maze{number}" for number in range(40)]
    for name in names:
        index_server.add_wheel(name, "1.0")
    index = client()
    with ThreadPoolExecutor(8) as pool:
        paths = list(
            pool.map(lambda name: index.fetch(index.files(name)[0], MIB), sorted(names * 3))
        )
    assert len(set(paths)) == 40
    assert len(index_server.requests) == 80
    assert index_server.connections <= 8


@pytest.mark.parametrize(
    "page",
    [
        b'{"meta": {"api-version": "1.0"}, "name": "maze", "files": []}',
        b"<html><body><h1>Links for Maze</h1></body></html>",
        b'<title>Index of /simple/maze/</title><a href="../">../</a>',
        b'<meta name="pypi:repository-version" content="1.0"><title>Our index</title>',
        b"<!DOCTYPE html><html><body></body></html>",
        b'<a href="maze-1.0-py2.7.egg">maze-1.0-py2.7.egg</a>',
    ],
)
def test_a_project_may_have_no_files(index_server, client, page):
    index_server.fail("/simple/maze/", Reply(200, page))
    assert client().files("maze") == []


@pytest.mark.parametrize(
    "page",
    [
        LOGIN_PAGE,
        b"",
        b"Down for maintenance",
        b'<html><body><div id="app"></div><script src="/app.js"></script></body></html>',
        b'<html><meta http-equiv="refresh" content="0; url=/sso"></html>',
        b'<h1>maze</h1><a href="/sso?next=/simple/maze/">Sign in</a>',
        b'<meta name="pypi:repository-version" content="1.0"><a href="maze/">maze</a>',
        b"<h1>Links for walls</h1>",
        b'<a href="maze-1.0.zip#sha256=../../x">maze-1.0.zip</a>',
        b'<a href="http://[/maze-1.0.zip">maze-1.0.zip</a>',
        b'<a href="file:///srv/maze-1.0.zip">maze-1.0.zip</a>',
        b'{"files": [{"filename": "maze-1.0.zip", "url": "FILE:///srv/maze-1.0.zip"}]}',
        b'{"error": "token expired"}',
        b'{"name": "walls", "files": []}',
        b'{"meta": {"api-version": "2.0"}, "files": []}',
        b'{"files": [',
    ],
)
def test_any_other_page_is_a_fault(index_server, client, page):
    index_server.fail("/simple/maze/", Reply(200, page))
    with pytest.raises(IndexFault, match="could not be listed"):
        client().files("maze")


def test_a_page_of_no_stated_length_must_be_whole(index_server, client):
    index_server.add_sdist("maze", "1.0")
    index_server.add_sdist("maze", "2.0")
    start = b'<html><a href="maze-1.0.tar.gz">maze-1.0.tar.gz</a>'
    index_server.fail("/simple/maze/", Reply(200, start, {"Content-Length": None}), times=1)
    assert versions(client().files("maze")) == ["1.0", "2.0"]


@pytest.mark.parametrize("sign", ["root page", "unlisted folder", "mirror", "earlier run"])
def test_no_such_project_on_an_index_that_shows_that_it_works(index_server, client, sign):
    index_server.add_wheel("pip" if sign == "mirror" else "walls", "1.0")
    if sign != "root page":
        index_server.fail("/simple/", 403 if sign == "unlisted folder" else 404)
    if sign == "earlier run":
        client().files("walls")
    with pytest.raises(UnknownProject):
        client().files("maze")


@pytest.mark.parametrize(
    "root", [404, 401, 503, "login", Reply(200, b'<a href="simple/">simple/</a>')]
)
def test_a_404_from_any_other_server_is_a_fault(index_server, client, root):
    index_server.fail("/simple/", root)
    with pytest.raises(IndexFault):
        client().files("maze")


def test_an_index_that_starts_to_answer_404_to_everything(index_server, client):
    index_server.add_wheel("walls", "1.0")
    index = client()
    index.files("walls")
    index_server.fail("*", 404)
    with pytest.raises(IndexFault, match="no sign of being an index"):
        index.files("maze")


def test_a_static_server_that_lists_folders(tmp_path, index_server, client, monkeypatch):
    wheel = index_server.add_wheel("maze", "1.0")
    site = index_server.write_to(tmp_path / "site")
    (site / "maze/index.html").unlink()
    (site / "empty").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        try:
            index = client()
            with pytest.raises(UnknownProject):
                index.files("absent")
            assert index.files("empty") == []
            assert index.metadata(*index.files("maze")) == wheel.metadata
        finally:
            server.shutdown()


@pytest.mark.parametrize("as_url", [True, False])
def test_an_index_in_a_folder(tmp_path, index_server, client, monkeypatch, as_url):
    wheel = index_server.add_wheel("maze", "1.0")
    folder = index_server.write_to(tmp_path / "my wheels")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"own={folder.as_uri() if as_url else folder}")
    monkeypatch.setenv("UV_OFFLINE", "1")
    index = client()
    assert index.metadata(*index.files("maze")) == wheel.metadata
    with pytest.raises(UnknownProject):
        index.files("absent")
    folder.rename(tmp_path / "moved")
    with pytest.raises(IndexFault, match="no folder"):
        client().files("maze")


def test_the_order_of_the_variables(index_server, private, client, monkeypatch):
    with IndexServer() as second, IndexServer() as extra, IndexServer() as unused:
        monkeypatch.setenv("UV_INDEX", f"own={private.url} {second.url}")
        monkeypatch.setenv("UV_EXTRA_INDEX_URL", extra.url)
        monkeypatch.setenv("UV_INDEX_URL", unused.url)
        monkeypatch.setenv("PIP_INDEX_URL", unused.url)
        for version, server in enumerate([unused, index_server, extra, second, private]):
            server.add_wheel("maze", f"{9 - version}.0")
            if server is not unused:
                assert versions(client().files("maze")) == [f"{9 - version}.0"]
    assert not unused.requests


@pytest.mark.parametrize("variable", ["UV_INDEX_URL", "PIP_INDEX_URL"])
def test_the_older_variables(index_server, client, monkeypatch, variable):
    index_server.add_wheel("maze", "1.0")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv(variable, index_server.url)
    assert versions(client().files("maze")) == ["1.0"]


@pytest.mark.parametrize("fault", [503, 401, 403, "login", "reset"])
def test_a_fault_does_not_fall_through_to_the_next_index(index_server, private, client, fault):
    index_server.add_wheel("maze", "9.0")
    private.fail("*", fault)
    with pytest.raises(IndexFault):
        client().files("maze")
    assert not index_server.requests


def test_an_earlier_index_needs_no_root_page_but_must_not_vanish(index_server, private, client):
    index_server.add_wheel("walls", "1.0")
    index_server.add_wheel("maze", "9.0")
    private.add_wheel("maze", "1.0")
    private.fail("/simple/", 404)
    for name in ("walls", "maze", "walls"):
        assert versions(client().files(name)) == ["1.0"]
    private.fail("*", 404)
    with pytest.raises(IndexFault):
        client().files("maze")


def test_a_bucket_answers_403_for_what_it_lacks(index_server, private, client):
    index_server.add_wheel("walls", "1.0")
    index_server.add_wheel("maze", "9.0")
    private.add_wheel("maze", "1.0")
    private.fail("/simple/*/", Reply(403, b"<Error><Code>AccessDenied</Code></Error>"))
    assert versions(client().files("walls")) == ["1.0"]
    with pytest.raises(IndexFault, match="403"):
        client().files("maze")


@pytest.mark.parametrize(
    ("strategy", "listed", "newest"),
    [
        ("first-index", ["1.0"], "1.0"),
        ("unsafe-first-match", ["1.0", "2.0"], "1.0"),
        ("unsafe-best-match", ["1.0", "2.0"], "2.0"),
    ],
)
def test_strategies(index_server, private, client, monkeypatch, strategy, listed, newest):
    private.add_wheel("maze", "1.0")
    index_server.add_wheel("maze", "1.0.0")
    index_server.add_wheel("maze", "2.0")
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    files = client().files("maze")
    assert versions(files) == listed
    assert versions(newest_release(files, SpecifierSet())) == [newest]


def test_the_identity_follows_the_indexes_and_not_their_credentials(index_server, monkeypatch):
    def identity(extra):
        monkeypatch.setenv("UV_INDEX", extra)
        return index_identity()

    plain = identity("https://a.invalid/simple")
    assert identity("own=https://me:opensesame@a.invalid/simple/?token=opensesame") == plain
    assert len({plain, identity(""), identity("https://b.invalid/simple")}) == 3


@pytest.mark.parametrize(
    ("url", "is_local"),
    [
        ("https://a.invalid/simple", False),
        ("https://localhost.invalid/simple", False),
        ("http://localhost:8/simple", True),
        ("http://[::1]:8/simple", True),
        ("own=wheels", True),
    ],
)
def test_what_is_local(index_server, monkeypatch, url, is_local):
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    assert index_is_local() == is_local
