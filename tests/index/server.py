"""A real package index on loopback. Tests get one from the `index_server` fixture.

index_server.add_wheel("walls", "1.0", {"walls.py": "..."}, requires=["bricks>=2"])
index_server.add_sdist("bricks", "2.0", uploaded="2024-05-01")
index_server.fail("/simple/walls/", 503, times=1)
"""

import base64
import hashlib
import html
import http.server
import io
import json
import os
import re
import socket
import struct
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

JSON_TYPE = "application/vnd.pypi.simple.v1+json"
LOGIN_PAGE = b"""<!DOCTYPE html><html><head><title>Sign in</title></head><body>
<form method="post"><input name="user"><input type="password" name="password"></form>
<a href="/help">Help</a></body></html>"""

# What `fail` takes, beside any other status.
FAULTS = (500, 503, 429, 401, 403, "timeout", "reset", "truncated", "login", "login-redirect")

# Needs no build tools, so the index can serve an sdist alone.
_BACKEND = """
import zipfile

def build_wheel(folder, *options, **more):
    {action}
    with zipfile.ZipFile(folder + "/" + {filename!r}, "w") as wheel:
        for path, content in {files!r}.items():
            content = open("PKG-INFO").read() if content is None else content
            wheel.writestr(zipfile.ZipInfo(path), content)
    return {filename!r}
"""


def wheel_files(name, version, files=None, requires=(), requires_python=None, tag="py3-none-any"):
    """The members of a wheel. `files` may replace any of them."""
    info = f"{_stem(name, version)}.dist-info"
    if files is None:
        files = {f"{_module(name)}.py": f"VERSION = {version!r}\n"}
    members = {
        f"{info}/METADATA": _metadata(name, version, requires, requires_python),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(f"{path},,\n" for path in [*files, *members, f"{info}/RECORD"])
    return files | members | {f"{info}/RECORD": record} | files


def zip_bytes(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


@dataclass
class Published:
    """One file. Assign to `content` to swap its bytes and leave the stated hash as it was."""

    project: str
    filename: str
    content: bytes
    sha256: str
    size: int
    metadata: bytes | None = None
    requires_python: str | None = None
    uploaded: str | datetime | None = "2020-01-01"
    yanked: bool = False
    href: str | None = None
    """Where the page says that it is, if not at `path`."""

    @property
    def path(self):
        return f"/files/{self.filename}"

    def swap(self, content, *, restate=False):
        """Serve other bytes. With `restate`, the page states their hash."""
        self.content = content
        if restate:
            self.sha256, self.size = hashlib.sha256(content).hexdigest(), len(content)


@dataclass
class Reply:
    """An answer for `fail` to give in place of the right one."""

    status: int = 200
    body: bytes = b""
    headers: dict | None = None


class IndexServer:
    """A context manager. Each option is also an attribute that can be changed while it runs.

    form: "json" if the client asks for it, or "html" always.
    metadata_files: whether wheels have PEP 658 files.
    ranges: whether range requests are answered.
    hashes: whether pages state hashes.
    login: the (user, password) that every request needs.
    tls: an `ssl.SSLContext` to serve https with.
    """

    def __init__(
        self, form="json", metadata_files=True, ranges=True, hashes=True, login=None, tls=None
    ):
        self.form = form
        self.metadata_files = metadata_files
        self.ranges = ranges
        self.hashes = hashes
        self.login = login
        self.projects = {}
        self.requests = []  # The path of each request, in order.
        self.headers = []  # The headers of each.
        self.connections = 0
        self.bytes_sent = 0
        self._faults = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.index = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/simple"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """From now on, connections are refused."""
        self._stopped.set()
        self._http.shutdown()
        self._http.server_close()

    @property
    def environment(self):
        """The variables that point envaudit here. They hold no credentials."""
        return {"UV_DEFAULT_INDEX": self.url, "no_proxy": "127.0.0.1", "UV_HTTP_RETRIES": "1"}

    def use(self, monkeypatch):
        """Make this the only index, for this process and those that it starts."""
        for name in list(os.environ):
            if re.fullmatch(r"(UV|PIP)_\w*(INDEX|OFFLINE|HTTP|EXCLUDE_NEWER)\w*", name):
                monkeypatch.delenv(name)
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def add_wheel(
        self, name, version, files=None, *, requires=(), tag="py3-none-any", **attributes
    ):
        """`files` is {path: text}, by default one module. `attributes` are of `Published`."""
        python = attributes.get("requires_python")
        members = wheel_files(name, version, files, requires, python, tag)
        stem = _stem(name, version)
        metadata = _as_bytes(members[f"{stem}.dist-info/METADATA"])
        content = zip_bytes(members)
        return self.add_file(name, f"{stem}-{tag}.whl", content, metadata=metadata, **attributes)

    def add_sdist(
        self,
        name,
        version,
        files=None,
        *,
        requires=(),
        build_requires=(),
        action="pass",
        builds=None,
        **attributes,
    ):
        """An sdist that holds `files`, and builds a wheel of them.

        `action` is a line that the build runs first. `builds` is another name for the wheel.
        """
        python = attributes.get("requires_python")
        built = builds or name
        metadata = _metadata(name, version, requires, python)
        members = wheel_files(built, version, files, requires, python)
        sources = {
            "PKG-INFO": metadata,
            "pyproject.toml": (
                f"[build-system]\nrequires = {json.dumps(list(build_requires))}\n"
                'build-backend = "backend"\nbackend-path = ["."]\n'
                f'[project]\nname = "{name}"\nversion = "{version}"\n'
                f"dependencies = {json.dumps(list(requires))}\n"
            ),
            "backend.py": _BACKEND.format(
                action=action,
                filename=f"{_stem(built, version)}-py3-none-any.whl",
                # A back end that spelled out requirements of its own would be a gap.
                files={path: None if text == metadata else text for path, text in members.items()},
            ),
        }
        stem = _stem(name, version)
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as tar:
            for path, text in (sources | (files or {})).items():
                member = tarfile.TarInfo(f"{stem}/{path}")
                member.size = len(_as_bytes(text))
                tar.addfile(member, io.BytesIO(_as_bytes(text)))
        return self.add_file(name, f"{stem}.tar.gz", content.getvalue(), **attributes)

    def add_file(self, name, filename, content, **attributes):
        """Publish any bytes. They replace a file of the same name."""
        project = canonicalize_name(name)
        sha256 = hashlib.sha256(content).hexdigest()
        file = Published(project, filename, content, sha256, len(content), **attributes)
        self.projects.setdefault(project, {})[filename] = file
        return file

    def fail(self, pattern, fault, times=None):
        """Answer paths that match the glob with a status, a `Reply` or one of `FAULTS`."""
        self._faults.append([pattern, fault, times])

    def recover(self):
        self._faults.clear()

    def write_to(self, folder):
        """Copy what is published to a folder, which is then an index too."""
        for project, files in self.projects.items():
            (folder / project).mkdir(parents=True, exist_ok=True)
            page = self._html_page(project).replace('href="/files/', 'href="')
            (folder / project / "index.html").write_text(page)
            for file in files.values():
                (folder / project / file.filename).write_bytes(file.content)
                if self._has_metadata_file(file):
                    (folder / project / f"{file.filename}.metadata").write_bytes(file.metadata)
        return folder

    def _fault_for(self, path, headers):
        with self._lock:
            self.requests.append(path)
            self.headers.append(headers)
            for entry in self._faults:
                pattern, fault, times = entry
                if times != 0 and fnmatchcase(path, pattern):
                    entry[2] = times and times - 1
                    return fault
        return None

    def _answer(self, path, headers):
        if self.login:
            token = base64.b64encode(":".join(self.login).encode()).decode()
            if headers["Authorization"] != f"Basic {token}":
                return Reply(401, headers={"WWW-Authenticate": 'Basic realm="index"'})
        if path == "/simple/":
            links = "".join(f'<a href="{name}/">{name}</a>\n' for name in self.projects)
            return _html(f"<html><body>{links}</body></html>".encode())
        if (page := re.fullmatch(r"/simple/([^/]+)/", path)) and page[1] in self.projects:
            if self.form == "json" and JSON_TYPE in headers.get("Accept", ""):
                return Reply(200, self._json_page(page[1]).encode(), {"Content-Type": JSON_TYPE})
            return _html(self._html_page(page[1]).encode())
        for file in (file for files in self.projects.values() for file in files.values()):
            if path == file.path:
                return self._part(file.content, headers["Range"])
            if path == f"{file.path}.metadata" and self._has_metadata_file(file):
                return Reply(200, file.metadata)
        return Reply(404)

    def _part(self, content, wanted):
        if not (self.ranges and wanted):
            return Reply(200, content, {"Accept-Ranges": "bytes"} if self.ranges else None)
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        if not part:
            return Reply(416)
        stated = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return Reply(206, part, {"Content-Range": stated})

    def _has_metadata_file(self, file):
        return self.metadata_files and file.metadata is not None

    def _json_page(self, project):
        entries = [
            {
                "filename": file.filename,
                "url": file.href or file.path,
                "hashes": {"sha256": file.sha256} if self.hashes else {},
                "requires-python": file.requires_python,
                "size": file.size,
                "upload-time": _timestamp(file.uploaded),
                "yanked": file.yanked,
                "core-metadata": self._has_metadata_file(file)
                and {"sha256": hashlib.sha256(file.metadata).hexdigest()},
            }
            for file in self.projects[project].values()
        ]
        return json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": entries})

    def _html_page(self, project):
        links = []
        for file in self.projects[project].values():
            attributes = {
                "href": (file.href or file.path) + f"#sha256={file.sha256}" * self.hashes,
                "data-requires-python": file.requires_python,
                "data-upload-time": _timestamp(file.uploaded),
                "data-yanked": "" if file.yanked else None,
            }
            if self._has_metadata_file(file):
                digest = hashlib.sha256(file.metadata).hexdigest()
                attributes["data-core-metadata"] = f"sha256={digest}"
            text = " ".join(
                f'{key}="{html.escape(value)}"'
                for key, value in attributes.items()
                if value is not None
            )
            links.append(f"<a {text}>{file.filename}</a><br>\n")
        return f"<html><body><h1>Links for {project}</h1>\n{''.join(links)}</body></html>"


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        """Clients hang up on answers that they do not want."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.index.connections += 1

    def do_GET(self):
        index = self.server.index
        path = unquote(urlsplit(self.path).path)
        fault = "reset" if index._stopped.is_set() else index._fault_for(path, self.headers)
        if fault == "timeout":  # Silent until the client gives up: set UV_HTTP_TIMEOUT.
            self.close_connection = True
            self.rfile.read(1)
        elif fault == "reset":
            self.close_connection = True
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault == "login" or path == "/login":
            self._send(_html(LOGIN_PAGE))
        elif fault == "login-redirect":
            self._send(Reply(302, headers={"Location": "/login"}))
        elif fault in (None, "truncated"):
            self._send(index._answer(path, self.headers), whole=fault is None)
        else:
            self._send(fault if isinstance(fault, Reply) else Reply(fault))

    do_HEAD = do_GET

    def _send(self, reply, whole=True):
        self.send_response(reply.status)
        headers = {"Content-Length": len(reply.body)} | (reply.headers or {})
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if not whole or headers["Content-Length"] is None:
            self.close_connection = True
        if self.command == "GET":
            body = reply.body if whole else reply.body[: len(reply.body) // 2]
            self.server.index.bytes_sent += len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _html(body):
    return Reply(200, body, {"Content-Type": "text/html"})


def _module(name):
    return canonicalize_name(name).replace("-", "_")


def _stem(name, version):
    return f"{_module(name)}-{version}"


def _metadata(name, version, requires, requires_python):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    extras = re.findall(r"""extra\s*==\s*['"]([^'"]+)""", " ".join(requires))
    lines += [f"Provides-Extra: {extra}" for extra in dict.fromkeys(extras)]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    return "".join(f"{line}\n" for line in lines)


def _timestamp(moment):
    if moment is None:
        return None
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%dT%H:%M:%S}Z"


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content
