"""OSV advisories. Every record here is invented, and so is every package."""

import base64
import io
import json
import os
import socket
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from envaudit.dependencies import advisories, osv_files
from envaudit.dependencies.advisories import load_advisories
from envaudit.model.dependencies import Distribution
from envaudit.model.errors import EnvauditError
from tests.support import write_files

MALWARE, POSSIBLE = "dependency-malware", "dependency-possible-malware"
VULNERABILITY = "dependency-vulnerability"
PACKAGE = {"ecosystem": "PyPI", "name": "maze-tools"}


def span(events, kind="ECOSYSTEM"):
    """`introduced=0 fixed=2` as a range."""
    return {"type": kind, "events": [dict([item.split("=")]) for item in events.split()]}


def record(identifier="TEST-0000-1", entry=None, **fields):
    entry = {"package": PACKAGE} | ({"versions": ["1.0"]} if entry is None else entry)
    return {"id": identifier, "modified": "2020-01-01T00:00:00Z", "affected": [entry]} | fields


def locked(version="1.0", name="maze-tools", sha256="a" * 64):
    return Distribution(name=name, version=version, filename="a.whl", sha256=sha256, url="")


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def rules(findings):
    return [finding.rule for finding in findings]


def failure(location):
    with pytest.raises(EnvauditError) as raised:
        load_advisories(str(location))
    return raised.value


BAD = record("MAL-0000-1")
BAD_JSON = json.dumps(BAD)


@pytest.fixture
def load(tmp_path):
    def load(*records):
        (tmp_path / "records.json").write_text(json.dumps(records))
        return load_advisories(str(tmp_path))

    return load


@pytest.mark.parametrize(
    ("events", "inside", "outside"),
    [
        ("introduced=0", "0.dev0 0 9!1 nightly", ""),
        ("introduced=0 fixed=1.10", "0a1 1.9 1.10rc1", "1.10 1.10.0 1.10+cpu 1!0.1"),
        ("fixed=4 introduced=3 fixed=2 introduced=1", "1 1.5 3.0.0", "1rc1 2 2.5 4"),
        ("introduced=1 last_affected=2", "1 2.0 2+cpu", "0.9 2.post1 2.0.1"),
        ("last_affected=2 introduced=2", "2", "1 3"),
        ("introduced=2 fixed=3 introduced=1 fixed=2", "1 2", "3"),
        ("fixed=2 introduced=2", "", "1 2 3"),
        ("introduced=0 limit=2 limit=3", "1 2.5", "3 4"),
        ("introduced=1 limit=2 limit=*", "1 5", "0.5"),
    ],
)
@pytest.mark.parametrize("kind", ["ECOSYSTEM", "SEMVER"])
def test_ranges(load, kind, events, inside, outside):
    loaded = load(record("MAL-0000-1", {"ranges": [span(events, kind)]}))
    found = {v: rules(loaded.findings([locked(v)])) for v in f"{inside} {outside}".split()}
    assert found == {v: [MALWARE] for v in inside.split()} | {v: [] for v in outside.split()}


@pytest.mark.parametrize("start", ["2.0.0-1", "2.0.0-rc.1", "2.0.0-nightly.3", "2.0.0+build5"])
def test_semver_labels_do_not_sort_after_the_release(load, start):
    loaded = load(record(entry={"ranges": [span(f"introduced={start}", "SEMVER")]}))
    assert [len(loaded.findings([locked(v)])) for v in ("1.9", "2.0")] == [0, 1]


@pytest.mark.parametrize(
    ("listed", "version", "expected"),
    [
        ("1.0.0", "1", 1),
        ("v1.0-RC.1", "1.0rc1", 1),
        ("1.0", "1.0+cpu", 1),
        ("1.0+gpu", "1.0+cpu", 0),
        ("1.0", "1.0.post1", 0),
        ("2004D", "2004d", 1),
        ("2004d", "1.0", 0),
    ],
)
def test_listed_versions(load, listed, version, expected):
    assert len(load(record(entry={"versions": [listed]})).findings([locked(version)])) == expected


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ({"ecosystem": "PyPI", "name": "Maze_.Tools"}, 1),
        ({"purl": "pkg:pypi/Maze%5Ftools?a=b"}, 1),
        ({"ecosystem": "npm", "name": "maze-tools"}, 0),
        ({"ecosystem": "Root:PyPI", "name": "maze-tools", "purl": "pkg:pypi/maze-tools"}, 0),
        ({"ecosystem": "PyPI", "name": "mazetools"}, 0),
        (None, 0),
    ],
)
def test_packages(load, package, expected):
    loaded = load(record(entry={"package": package, "versions": ["1.0"], "ranges": None}))
    assert len(loaded.findings([locked()])) == expected


def test_each_affected_entry_counts_for_its_own_package(load):
    other = {"ecosystem": "PyPI", "name": "other"}
    entries = [
        {"package": PACKAGE, "versions": ["1"]},
        {"package": other, "versions": ["2"]},
        {"package": PACKAGE, "versions": ["1", "3"], "ranges": [span("introduced=5")]},
    ]
    loaded = load(record(affected=entries))
    assert [len(loaded.findings([locked(v)])) for v in "12345"] == [1, 0, 1, 0, 1]
    assert loaded.source.records == 1


@pytest.mark.parametrize(
    ("entry", "version"),
    [
        ({}, "1.0"),
        ({"ranges": [span(f"introduced=0 fixed={'1' * 40}", "GIT")]}, "1.0"),
        ({"ranges": [span("introduced=0 fixed=spring")]}, "1.0"),
        ({"ranges": [span("fixed=0.5")]}, "1.0"),
        ({"ranges": [span("introduced=0 fixed=2")]}, "spring"),
    ],
)
def test_what_cannot_be_compared_is_not_clean(load, entry, version):
    [finding] = load(record("MAL-0000-1", entry)).findings([locked(version)])
    assert (finding.rule, finding.action) == (POSSIBLE, "review")
    [finding] = load(record(entry=entry)).findings([locked(version)])
    assert "may have" in finding.message


@pytest.mark.parametrize("beside", [{"versions": ["2"]}, {"ranges": [span("introduced=2")]}])
def test_a_git_range_gives_way_to_versions(load, beside):
    ranges = [span("introduced=0", "GIT"), *beside.get("ranges", [])]
    loaded = load(record(entry=beside | {"ranges": ranges}))
    assert [len(loaded.findings([locked(v)])) for v in "12"] == [0, 1]


@pytest.mark.parametrize(
    "marked",
    [
        BAD,
        record(aliases=["MAL-0000-1"]),
        record(database_specific={"cwe_ids": ["CWE-94", "CWE-506"]}),
        record(database_specific={"malicious-packages-origins": None}),
        record(entry={"versions": ["1"], "database_specific": {"cwes": [{"cweId": "CWE-506"}]}}),
        record(summary="Malware in Maze_Tools"),
    ],
)
def test_malware_rejects(load, marked):
    [finding] = load(marked).findings([locked()])
    assert (finding.rule, finding.action, finding.package) == (MALWARE, "reject", "maze-tools")


@pytest.mark.parametrize(
    "fields",
    [
        {"summary": "Malicious code in a map file can be run by maze-tools"},
        {"related": ["MAL-0000-1"]},
        {"database_specific": {"cwe_ids": ["CWE-5060"], "cwes": 3}},
    ],
)
def test_a_mention_of_malware_is_only_a_vulnerability(load, fields):
    assert rules(load(record(**fields)).findings([locked()])) == [VULNERABILITY]


def test_a_vulnerability_is_one_note_that_names_the_fix(load):
    first = {"ranges": [span("introduced=0 fixed=0.5 introduced=0.9 fixed=1.2")]}
    second = {"ranges": [span("introduced=0 fixed=1.3")]}
    [finding] = load(
        record("A-0-1", first, aliases=["C-0-1"], summary="A map can\nloop"),
        record("B-0-1", second, aliases=["D-0-1"], database_specific={"severity": "HIGH"}),
        record("E-0-1", {"versions": ["0.1"]}, aliases=["C-0-1", "D-0-1"]),
    ).findings([locked(), locked()])
    assert (finding.rule, finding.action, finding.severity) == (VULNERABILITY, "note", "high")
    assert finding.message == "maze-tools 1.0 has the vulnerability A-0-1. It is fixed in 1.3."
    assert finding.evidence == ("A map can loop", "Also known as B-0-1, C-0-1, D-0-1, E-0-1.")


def test_malware_is_not_also_a_vulnerability(load):
    assert rules(load(record(), BAD | {"aliases": ["TEST-0000-1"]}).findings([locked()])) == [
        MALWARE
    ]


@pytest.mark.parametrize(
    ("withdrawn", "expected"),
    [
        ("2021-01-01T00:00:00.123456789Z", 0),
        ("9000-01-01T00:00:00Z", 1),
        ("0001-01-01T00:00:00Z", 1),
    ],
)
def test_withdrawn(load, withdrawn, expected):
    loaded = load(BAD | {"withdrawn": withdrawn})
    assert (len(loaded.findings([locked()])), loaded.source.records) == (expected, expected)


def test_the_later_copy_of_a_record_counts(load):
    later = BAD | {"modified": "2021-01-01T00:00:00Z", "withdrawn": "2021-01-01T00:00:00Z"}
    assert load(BAD, later).findings([locked()]) == load(later, BAD).findings([locked()]) == []
    alias = record(aliases=[BAD["id"]])
    assert rules(load(later, alias).findings([locked()])) == [VULNERABILITY]


def test_a_fingerprint_is_of_the_advisory_and_the_bytes(load):
    def fingerprint(advisory, **file):
        return load(advisory).findings([locked(**file)])[0].fingerprint

    assert fingerprint(BAD) == fingerprint(BAD | {"summary": "Reworded", "aliases": ["A-0-1"]})
    assert fingerprint(BAD) != fingerprint(BAD, sha256="b" * 64)
    assert fingerprint(BAD) != fingerprint(record("MAL-0000-2"))


def test_the_submissions_own_release(load):
    loaded = load(BAD)
    [finding] = loaded.findings_for_submission("Maze_Tools", "1.0")
    assert (finding.rule, finding.package) == (MALWARE, None)
    assert loaded.findings_for_submission("maze-tools", "2") == []
    assert loaded.findings_for_submission(None, None) == []
    assert rules(loaded.findings_for_submission("maze-tools", None)) == [POSSIBLE]


STRAY = {
    "README.md": "# Records",
    ".git/index.json": "{",
    ".github/workflows/check.yml": "on: [",
    "__MACOSX/osv/._MAL-0000-1.json": b"\0\5",
    "config/config.yaml": "id-prefix: MAL\n",
    "schema.json": '{"id": "schema", "properties": {"affected": {}}}',
    "osv/unmergable/pypi/a.json": json.dumps(record("")),
}
LAYOUTS = {
    "deep": ({"osv/pypi/maze.json/MAL-0000-1.json": BAD_JSON} | STRAY, ""),
    "yaml": ({"vulns/maze-tools/MAL-0000-1.yaml": yaml.safe_dump(BAD)}, ""),
    "zip": ({"all": zipped({"./a/MAL-0000-1.json": BAD_JSON} | STRAY)}, "all"),
    "zip-in-folder": ({"PyPI/all.zip": zipped({"MAL-0000-1.json": BAD_JSON})}, ""),
    "file": ({"record": BAD_JSON}, "record"),
    "yaml-file": ({"record": yaml.safe_dump(BAD)}, "record"),
    "query": ({"a.json": json.dumps({"vulns": [BAD]})}, ""),
    "bom": ({"a.JSON": BAD_JSON.encode("utf-8-sig")}, ""),
    "utf-16": ({"a.json": BAD_JSON.encode("utf-16")}, "a.json"),
    "utf-16-yaml": ({"a.yml": ("\ufeff" + yaml.safe_dump(BAD)).encode("utf-16-be")}, ""),
}


@pytest.mark.parametrize(("files", "name"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_reads_the_same(tmp_path, load, files, name):
    loaded = load_advisories(str(write_files(tmp_path / ".copy", files) / name))
    assert rules(loaded.findings([locked()])) == [MALWARE]
    assert (loaded.source.records, loaded.source.sha256) == (1, load(BAD).source.sha256)
    assert loaded.source.sha256 != load(record("MAL-0000-1", {"versions": ["2"]})).source.sha256


def test_yaml_keeps_versions_as_written(tmp_path):
    text = """
id: TEST-0000-1
modified: &time 2020-01-01 10:00:00+00:00
published: *time
withdrawn: null
affected:
- package: {ecosystem: PyPI, name: maze-tools}
  ranges:
  - type: ECOSYSTEM
    events: [introduced: 0, fixed: 1.10]
"""
    loaded = load_advisories(str(write_files(tmp_path, {"a.yaml": text})))
    assert "fixed in 1.10" in loaded.findings([locked("1.9")])[0].message


def test_linked_folders_are_read_once(tmp_path):
    write_files(tmp_path, {"elsewhere/a.json": BAD_JSON, "top/README": ""})
    (tmp_path / "top/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "top")
    assert load_advisories(str(tmp_path / "top")).source.records == 1


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DAMAGED = {
    "cut.json": BAD_JSON[:-5],
    "empty.json": "",
    "empty.yaml": "",
    "deep.json": "[" * 100_000,
    "deep.yaml": "[" * 100_000,
    "aliases.yaml": ALIASES,
    "bytes.json": b'{"id": "\xff"}',
    "PYSEC-0000-1.yaml": "id: PYSEC-0000-1\ndetails: The rest was cut o",
    "no-id.json": json.dumps(record("")),
    "type.json": json.dumps(record(entry={"versions": "1.0"})),
    "time.json": json.dumps(record(withdrawn="no")),
    "nameless.json": json.dumps(record(entry={"package": {"ecosystem": "PyPI"}})),
    "mixed.json": json.dumps([BAD, 3]),
    "lines.jsonl": BAD_JSON,
    "cut.zip": zipped({"a.json": BAD_JSON})[:-30],
    "checksum.zip": zipped({"a.json": BAD_JSON}).replace(b"maze", b"haze"),
    "nested.zip": zipped({"inner.zip": zipped({"a.json": BAD_JSON})}),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_one_damaged_file_is_an_error_that_names_it(tmp_path, name):
    error = failure(write_files(tmp_path, {"good.json": BAD_JSON, name: DAMAGED[name]}))
    assert error.exit_code == 4
    assert name in error.message


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.json")
    assert "not a regular file" in failure(tmp_path).message


@pytest.mark.parametrize("files", [{}, STRAY, {"a.json": "[]"}, {"a.zip": zipped({})}])
def test_no_records_is_an_error(tmp_path, files):
    error = failure(write_files(tmp_path, files))
    assert (error.exit_code, "no OSV record" in error.message) == (4, True)


def test_a_missing_path_is_a_usage_error(tmp_path):
    assert failure(tmp_path / "absent").exit_code == failure("").exit_code == 2


@pytest.mark.parametrize(
    ("module", "limit"),
    [(osv_files, "MAX_FILE_BYTES"), (osv_files, "MAX_TOTAL_BYTES"), (advisories, "MAX_KEPT_BYTES")],
)
def test_limits(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    assert "MiB" in failure(write_files(tmp_path, {"a.zip": zipped({"a.json": BAD_JSON})})).message


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        status, headers, body = self.server.answers[0]
        self.server.answers = self.server.answers[1:] or self.server.answers
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Starts a server that gives these answers in turn, and then repeats the last."""
    monkeypatch.setattr(osv_files, "RETRY_PAUSES", (0, 0))
    servers = []

    def serve(*answers):
        server = HTTPServer(("127.0.0.1", 0), Handler)
        server.answers, server.logins = answers, []
        server.shown = f"http://127.0.0.1:{server.server_port}/all"
        server.url = server.shown.replace("//", "//me:secret@") + "?token=secret"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("body", [zipped({"a.json": BAD_JSON}), BAD_JSON.encode()])
def test_a_download_is_retried_and_its_credentials_are_not_shown(serve, caplog, body):
    caplog.set_level("DEBUG", "envaudit")
    server = serve((503, {}, b""), (200, {"Content-Length": 9999}, body), (200, {}, body))
    loaded = load_advisories(server.url)
    assert rules(loaded.findings([locked()])) == [MALWARE]
    assert server.logins == [f"Basic {base64.b64encode(b'me:secret').decode()}"] * 3
    assert loaded.source.location == server.shown
    assert server.shown in caplog.text
    assert "secret" not in caplog.text


def test_credentials_do_not_follow_a_redirect_to_another_server(serve):
    second = serve((200, {}, BAD_JSON.encode()))
    first = serve((302, {"Location": second.shown}, b""))
    assert load_advisories(first.url).source.records == 1
    assert second.logins == [None]


@pytest.mark.parametrize(
    ("answer", "requests", "words"),
    [
        ((500, {}, b""), 3, "answered 500"),
        ((401, {}, b""), 1, "answered 401"),
        ((200, {}, b"<html>Sign in</html>"), 1, "not an OSV record"),
        ((200, {}, b""), 1, "empty"),
        ((200, {}, b" " * 2000), 1, "larger than"),
        ((302, {"Location": "/all"}, b""), 6, "too often"),
        ((302, {"Location": "ftp://127.0.0.1/all"}, b""), 1, "not https"),
    ],
)
def test_a_failed_download_is_an_error(serve, monkeypatch, answer, requests, words):
    monkeypatch.setattr(osv_files, "MAX_DOWNLOAD_BYTES", 1000)
    server = serve(answer)
    error = failure(server.url)
    assert (error.exit_code, len(server.logins)) == (4, requests)
    assert words in error.message
    assert "secret" not in "".join(traceback.format_exception(error))


@pytest.mark.usefixtures("serve")
def test_a_server_that_does_not_listen():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        error = failure(f"http://me:secret@127.0.0.1:{reserved.getsockname()[1]}/a?b=secret")
    assert (error.exit_code, "could not be reached" in error.message) == (4, True)
    assert "secret" not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    "url",
    [
        "http://me:secret@records.invalid/all.zip",
        "http://127.0.0.1.invalid/all.zip?key=a@secret",
        "ftp://secret@records.invalid/all.zip",
        "https://me:secret/secret@records.invalid/all.zip",
        "https://",
    ],
)
def test_other_urls_are_refused_unasked(monkeypatch, url):
    monkeypatch.setattr(osv_files, "_fetch", lambda *_: pytest.fail("it was fetched"))
    error = failure(url)
    assert (error.exit_code, "secret" in str(error)) == (2, False)
