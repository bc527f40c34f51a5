"""`pypi:` targets and the index client, against an index served by the test."""

import base64
import functools
import hashlib
import http.server
import threading

import pytest

from envaudit.index import client as index
from envaudit.index.setting import INDEX_VARIABLES
from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import MIB
from tests.intake.builders import take, tar_of, zip_of


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        running.logins = []
        running.address = f"127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        for name in INDEX_VARIABLES:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{running.address}/simple")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


@pytest.fixture
def publish(tmp_path, server):
    (folder := tmp_path / "simple/my-maze").mkdir(parents=True)

    def add(filename, attributes="", files=None, href=None):
        pack = zip_of if filename.endswith(".whl") else tar_of
        file = pack(folder / filename, files or {"maze.py": filename})
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{href or filename}#sha256={digest}" {attributes}>{filename}</a>')
        return file

    return add


@pytest.mark.parametrize(
    ("target", "version", "filename"),
    [
        ("pypi:My_Maze", "1.10", "my_maze-1.10-py3-none-any.whl"),
        ("pypi:my-maze==1.9.0", "1.9", "my_maze-1.9.tar.gz"),
        ("pypi:my-maze==2.0", "2.0", "my_maze-2.0-cp27-cp27m-win32.whl"),
        ("pypi:my-maze==3.0rc1", "3.0rc1", "my_maze-3.0rc1.tar.gz"),
    ],
)
def test_the_file_that_an_installer_would_take(publish, target, version, filename):
    for name in (
        "1.10.tar.gz",
        "1.10-py3-none-any.whl",
        "1.9-cp27-cp27m-win32.whl",
        "1.9.tar.gz",
        "3.0rc1.tar.gz",
    ):
        publish(f"my_maze-{name}")
    publish("my_maze-2.0-cp27-cp27m-win32.whl", 'data-yanked=""')
    taken = take(target)
    subject = taken.subject
    assert (subject.target, subject.version, subject.distribution) == (target, version, filename)
    assert taken.contents == {"maze.py": filename.encode()}


def test_an_sdist_is_not_built(tmp_path, publish):
    file = publish("my_maze-1.0.tar.gz", files={"setup.py": f"open('{tmp_path}/marker', 'w')"})
    assert take("pypi:my-maze").subject.sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    assert not (tmp_path / "marker").exists()


def test_the_listing(publish):
    publish("my_maze-1.0.tar.gz", 'data-requires-python="&gt;=3.12"')
    (file,) = index.list_files("my.maze")
    assert (file.project, file.version, file.kind, file.yanked) == (
        "my-maze",
        "1.0",
        "sdist",
        False,
    )
    assert (file.supports("3.11.7"), file.supports("3.13.0")) == (False, True)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("pypi:absent", "no project"),
        ("pypi:my-maze==7", "The latest are 1.0"),
        ("pypi:", "not the name"),
        ("pypi:../my-maze", "not the name"),
        ("pypi:my-maze @ file:///maze", "not the name"),
    ],
)
def test_wrong_usage(publish, target, message):
    publish("my_maze-1.0.tar.gz")
    with pytest.raises(UsageError, match=message):
        take(target)


def test_a_file_that_differs_from_its_hash_is_refused_and_removed(tmp_path, publish):
    publish("my_maze-1.0.tar.gz").write_bytes(b"other")
    with pytest.raises(index.IndexFailure, match="sha256"):
        index.download(index.list_files("my-maze")[0], tmp_path, MIB)
    assert not (tmp_path / "my_maze-1.0.tar.gz").exists()


def test_a_download_is_bounded(publish):
    publish("my_maze-1.0.tar.gz").write_bytes(bytes(MIB + 1))
    with pytest.raises(TargetError, match=r"\[input\] file_mib"):
        take("pypi:my-maze", file_mib=1)


def test_a_remote_index_cannot_name_a_local_file(tmp_path, publish):
    publish("my_maze-1.0.tar.gz", href=(tmp_path / "simple/my-maze/my_maze-1.0.tar.gz").as_uri())
    with pytest.raises(TargetError, match="could not be downloaded"):
        take("pypi:my-maze")


def test_an_index_in_a_folder(tmp_path, publish, monkeypatch):
    publish("my_maze-1.0.tar.gz")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"own={(tmp_path / 'simple').as_uri()}")
    assert take("pypi:my-maze").subject.version == "1.0"


def test_credentials_are_sent_to_the_index_and_never_shown(server, publish, monkeypatch):
    publish("my_maze-1.0.tar.gz", href=f"http://{server.address}/absent.tar.gz")
    monkeypatch.setenv("UV_INDEX_URL", f"http://reviewer:opensesame@{server.address}/simple")
    with pytest.raises(TargetError, match="404") as failure:
        take("pypi:my-maze")
    assert "opensesame" not in str(failure.value)
    assert server.logins == [f"Basic {base64.b64encode(b'reviewer:opensesame').decode()}"] * 2
