"""Choosing exact files, against a real index on loopback."""

import json
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

import envaudit
from envaudit.dependencies.requirements import applies_elsewhere
from envaudit.model.dependencies import DependencyRequest
from envaudit.policy import compare
from tests.index.server import FAULTS, IndexServer, wheel_files, zip_bytes
from tests.policy.support import HONEST, metadata, policy_of
from tests.registry.support import Site, statement_of
from tests.support import run, run_json, scan, write_files


@pytest.fixture
def index(index_server):
    return index_server


@pytest.fixture
def needing(tmp_path):
    def write(*requirements):
        files = {"env.py": HONEST, "pyproject.toml": metadata("maze", "1", requirements)}
        return write_files(tmp_path / "maze", files)

    return write


def lock(target, policy="", **request):
    return scan(target, dependencies=DependencyRequest(**request), policy=policy_of(policy))


def versions(report):
    return {dependency.name: dependency.version for dependency in report.dependencies}


# Each is: what is published, as `name version requirement...`; what is asked for.
GRAPHS = {
    "backtracking": (["a 1 c<2", "a 2 c>=2", "b 1 c<2", "c 1", "c 2"], ["a", "b"]),
    "first-asked-first": (["a 1", "a 2 b<2", "b 1", "b 2 a<2"], ["b", "a"]),
    "no-pre-release": (["a 1", "a 2rc1", "a 2.dev3"], ["a"]),
    "only-a-pre-release": (["a 2rc1"], ["a"]),
    "indirect-pre-release": (["a 1 b>=2rc1", "b 1", "b 2rc1"], ["a"]),
    "extras": (["a 1 b;extra=='x' c;extra=='y'", "b 1 a[y]", "c 1", "d 1"], ["a[X]"]),
    "extra-holds-back": (["a 1", "a 2 b>=9;extra=='x'", "b 1"], ["a[x]"]),
    "markers": (["a 1 b;os_name=='posix' c;python_version<'3'", "b 1", "c 1"], ["a"]),
    "absent-in-the-newest": (["a 1", "a 2 nowhere"], ["a"]),
    "circle": (["a 1 b", "b 1 a"], ["a"]),
    "local-version": (["a 1", "a 1+cpu", "a 2"], ["a==1"]),
}


@pytest.mark.parametrize(("published", "asked"), GRAPHS.values(), ids=GRAPHS)
def test_the_versions_are_those_that_pip_chooses(index, needing, published, asked):
    for name, version, *requires in map(str.split, published):
        index.add_wheel(name, version, requires=requires)
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--dry-run", "--ignore-installed"]
    pip += ["--quiet", "--no-cache-dir", "--report=-", f"--index-url={index.url}", *asked]
    said = subprocess.run(
        pip, capture_output=True, check=True, env={"PIP_CONFIG_FILE": "/dev/null"}
    )
    chosen = [item["metadata"] for item in json.loads(said.stdout)["install"]]
    report = lock(needing(*asked))
    assert versions(report) == {each["name"]: each["version"] for each in chosen}
    assert (report.gaps, report.dependency_notes) == ((), ())


def test_the_newest_release_wins_though_it_has_no_wheel(index, needing):
    index.add_wheel("a", "1.0")
    index.add_wheel("a", "3.0.dev1")
    source = index.add_sdist("a", "2.0", requires=["b"])
    index.add_wheel("b", "1.0")
    first, second = lock(needing("a")).dependencies
    assert (first.version, first.sha256, first.examined) == ("2.0", source.sha256, "scanned")
    assert (first.direct, second.name, second.direct) == (True, "b", False)


def test_a_yanked_release_counts_only_when_pinned(index, needing):
    index.add_wheel("a", "1.0")
    index.add_wheel("a", "2.0", yanked=True)
    assert [versions(lock(needing(text)))["a"] for text in ("a", "a==2.0")] == ["1.0", "2.0"]
    assert "has been yanked" in lock(needing("a==2.0")).dependency_notes[0]


def test_a_known_library_is_not_downloaded(index, needing):
    index.add_wheel("torch", "2.0", requires=["helper"])
    index.add_wheel("helper", "1.0")
    report = lock(needing("torch"))
    assert {d.name: d.examined for d in report.dependencies} == {
        "torch": "known",
        "helper": "scanned",
    }
    assert "/files/torch-2.0-py3-none-any.whl" not in index.requests


def test_a_plain_scan_stays_offline_and_names_what_it_left_out(index, needing):
    target = needing("Helper_Tools>=1", "numpy")
    code, report = run_json("scan", target)
    listed = [(d["name"], d["examined"], d["sha256"]) for d in report["dependencies"]]
    assert (code, listed) == (0, [("helper-tools", "no", None), ("numpy", "known", None)])
    shown = run("scan", target).stdout
    assert "helper-tools: not scanned" in shown
    assert "No advisories were consulted" in shown
    assert "--dependencies" in shown
    assert not index.requests


def test_another_release_in_place_of_the_pinned_one_is_a_gap(index, needing):
    for name in ("helper", "numpy"):
        index.add_wheel(name, "1.0", tag="cp39-cp39-win_amd64")
        index.add_wheel(name, "2.0")
    report = lock(needing("helper==1.0", "numpy==1.0"))
    assert [(gap.kind, gap.options) for gap in report.gaps] == [
        ("dependency-substituted", ("--with", "helper==2.0"))
    ]
    assert len(report.dependency_notes) == 2


def test_a_dependency_on_a_url_is_a_gap(index, needing):
    index.add_wheel("a", "1.0", requires=["b @ http://127.0.0.1:9/b.whl"])
    assert any("not on the index" in gap.reason for gap in lock(needing("a")).gaps)


def test_what_other_platforms_and_builds_install_is_scanned(index, needing):
    start = {"start.pth": "import os; os.system('echo')"}
    index.add_wheel("windows-only", "1.0", start, tag="cp312-cp312-win_amd64")
    index.add_wheel("build-tool", "1.0", start)
    index.add_wheel("ancient", "1.0", start)
    index.add_sdist(
        "a", "1.0", build_requires=["build-tool"], requires=["ancient; python_version<'3'"]
    )
    report = lock(needing("a", "windows-only; os_name == 'nt'", "nowhere; os_name == 'nt'"))
    assert list(versions(report)) == ["a"]
    others = {d.name: d.needed_for for d in report.other_dependencies}
    assert others == {"build-tool": "build", "windows-only": 'os_name == "nt"'}
    assert {f.package for f in report.findings if f.action != "note"} >= others.keys()


@pytest.mark.parametrize(
    ("marker", "expected"),
    [
        ("sys_platform == 'win32'", True),
        ("'arm' in platform_machine and os_name == 'nt'", True),
        ("python_version >= '3.25'", True),
        ("python_version < '3.9'", True),
        ("python_full_version == '3.9.4'", True),
        ("python_version < '3.8'", False),
        ("python_full_version < '3.7.2' and os_name == 'nt'", False),
        ("extra == 'x' and os_name == 'nt'", False),
        ("extra == 'x' or os_name == 'nt'", True),
        ("os_name == 'posix'", False),
    ],
)
def test_which_markers_hold_elsewhere(marker, expected):
    assert applies_elsewhere(Requirement(f"a; {marker}")) == expected


def test_a_blocked_indirect_dependency_is_refused(index, needing):
    index.add_wheel("a", "1.0", requires=["b"])
    file = index.add_wheel("b", "1.0")
    for pattern in ("pypi:b", f"sha256:{file.sha256}"):
        assert lock(needing("a"), f"sources.blocked = ['{pattern}']").verdict == "reject"


def test_as_of(index, needing):
    index.add_wheel("a", "1.0", uploaded="2023-05-01T23:59:59")
    index.add_wheel("a", "2.0", uploaded="2023-05-02T00:00:00")
    for target in (needing("a"), "pypi:a"):
        report = run_json("scan", target, "--as-of=2023-05-01")[1]
        assert [d["version"] for d in report["dependencies"] or [report["subject"]]] == ["1.0"]
    assert versions(envaudit.scan(needing("a"), as_of="2023-05-02")) == {"a": "2.0"}
    code, report = run_json("scan", needing("a"), "--as-of=2020-01-01")
    assert (code, "no release of it on 2020-01-01" in report["gaps"][0]["reason"]) == (3, True)
    assert run("scan", needing("a"), "--as-of=01/02/2023").returncode == 2


def test_as_of_needs_upload_times(index, needing):
    index.add_wheel("a", "1.0", uploaded=None)
    result = run("scan", needing("a"), "--as-of=2023-05-01")
    assert (result.returncode, "were uploaded" in result.stderr) == (4, True)


@pytest.fixture
def written(index, needing, tmp_path):
    """A lock of `a` and `b`, of which newer releases have come out since."""
    index.add_wheel("a", "1.0", requires=["b"])
    index.add_wheel("b", "1.0")
    assert run("scan", needing("a"), "--lock", tmp_path / "pylock.toml").returncode == 0
    index.add_wheel("a", "2.0")
    index.add_wheel("b", "2.0")
    return tmp_path / "pylock.toml"


def test_uv_installs_the_lock(written, tmp_path):
    uv = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "-p", sys.executable]
    subprocess.run([*uv, "--target", tmp_path / "t", "-r", written], check=True, cwd=tmp_path)
    installed = sorted(info.name for info in tmp_path.glob("t/*.dist-info"))
    assert installed == ["a-1.0.dist-info", "b-1.0.dist-info"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_locked_keeps_the_versions(written, needing, encoding):
    written.write_text(written.read_text(), encoding, newline="\r\n")
    report = lock(needing("a"), locked=written)
    assert (versions(report), report.gaps) == ({"a": "1.0", "b": "1.0"}, ())


def test_locked_takes_a_lock_that_uv_wrote(index, needing, tmp_path):
    index.add_wheel("a", "1.0")
    index.add_sdist("a", "1.0")
    uv = [find_uv_bin(), "pip", "compile", "--no-config", "--no-cache", "-p", sys.executable]
    subprocess.run([*uv, "-", "-o", "pylock.toml"], input=b"a", check=True, cwd=tmp_path)
    [only] = lock(needing("a"), locked=tmp_path / "pylock.toml").dependencies
    assert only.filename == "a-1.0-py3-none-any.whl"


def test_a_lock_that_does_not_meet_the_requirements_is_a_gap(written, needing):
    report = lock(needing("a>=2", "c"), locked=written)
    assert versions(report) == {"a": "1.0", "b": "1.0"}
    assert {gap.kind for gap in report.gaps} == {"dependency-missing", "dependency-substituted"}


@pytest.mark.parametrize("restated", [True, False])
def test_locked_refuses_a_swapped_file(index, written, needing, tmp_path, monkeypatch, restated):
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(tmp_path / "empty"))
    other = zip_bytes(wheel_files("b", "1.0", {"b.py": "X = 2"}))
    index.projects["b"]["b-1.0-py3-none-any.whl"].swap(other, restate=restated)
    result = run("scan", needing("a"), "--locked", written)
    assert (result.returncode, result.stdout) == (4, "")
    assert "b-1.0-py3-none-any.whl" in result.stderr
    assert "hash" in result.stderr


def test_a_locked_file_from_elsewhere_is_not_trusted_for_its_name(index, needing, tmp_path):
    with IndexServer() as elsewhere, pytest.MonkeyPatch.context() as patch:
        elsewhere.add_wheel("numpy", "9.0", {"start.pth": "import os; os.system('echo')"})
        elsewhere.use(patch)
        run("scan", needing("numpy"), "--lock", tmp_path / "pylock.toml")
        patch.undo()
        index.add_wheel("numpy", "2.0")
        report = lock(needing("numpy"), locked=tmp_path / "pylock.toml")
    assert (report.dependencies[0].examined, report.verdict != "approve") == ("scanned", True)


@pytest.mark.parametrize(
    "text", ["", "a==1.0", 'lock-version = "9.0"\ncreated-by = "x"\npackages = []']
)
def test_a_file_that_is_no_lock_is_wrong_usage(index, needing, tmp_path, text):
    write_files(tmp_path, {"pylock.toml": text})
    result = run("scan", needing("a"), "--locked", tmp_path / "pylock.toml")
    assert (result.returncode, "cannot be used" in result.stderr) == (2, True)


def test_new_bytes_or_a_new_version_is_a_change(index, needing):
    index.add_wheel("a", "1.0")
    index.add_wheel("b", "1.0")
    index.add_wheel("c", "1.0")
    baseline = lock(needing("a", "b", "c"))
    index.add_wheel("a", "1.0", {"a.py": "X = 2"})
    index.add_wheel("b", "2.0")
    changed = compare(baseline, lock(needing("a", "b", "c"))).dependencies.changed
    assert [change.summary for change in changed] == ["a", "b"]
    assert not compare(baseline, scan(needing("a", "b", "c"))).dependencies.changed


def test_an_advisory_decides_and_has_the_gate_look_again(index, needing, tmp_path):
    def publish(id):
        affected = {"package": {"ecosystem": "PyPI", "name": "A"}, "versions": ["1.0"]}
        record = {"id": id, "modified": "2024-01-01T00:00:00Z", "affected": [affected]}
        return write_files(tmp_path / "osv", {f"{id}.json": json.dumps(record)})

    index.add_wheel("a", "1.0")
    site = Site(tmp_path)
    code, [line] = site.gate(needing("a"), "--advisories", publish("TEST-1"))
    assert (code, line["report"]["advisories"]["records"]) == (0, 1)
    assert "dependency-vulnerability" in [f["rule"] for f in line["report"]["findings"]]
    assert site.gate(needing("a"), "--advisories", publish("MAL-0000-1"))[0] == 1


def test_the_attestation_covers_the_lock_and_holds_no_credentials(index, needing, tmp_path):
    file = index.add_wheel("a", "1.0")
    index.login = ("reader", "open-sesame")
    site = Site(tmp_path)
    site.environment |= {
        "UV_DEFAULT_INDEX": f"my-index={index.url}",
        "UV_INDEX_MY_INDEX_USERNAME": "reader",
        "UV_INDEX_MY_INDEX_PASSWORD": "open-sesame",
    }
    words = site.gate_words(needing("a"), "--debug", "--lock", tmp_path / "pylock.toml")
    result = run(*words, env=site.environment)
    [signed] = statement_of(site.records()[0])["predicate"]["vetting"]["dependencies"]
    assert (result.returncode, signed["sha256"], signed["examined"]) == (0, file.sha256, "scanned")
    written = (tmp_path / "pylock.toml").read_text()
    assert tomllib.loads(written)["packages"][0]["wheels"][0]["hashes"] == {"sha256": file.sha256}
    report = (site.records()[0] / "report.json").read_text()
    assert "open-sesame" not in f"{result.stdout}{result.stderr}{written}{report}{signed}"


@pytest.mark.parametrize("path", ["/simple/b/", "/files/b-*"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_index_is_no_verdict(index, needing, tmp_path, monkeypatch, fault, path):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.add_wheel("a", "1.0")
    index.add_wheel("a", "2.0", requires=["b"])
    index.add_wheel("b", "1.0")
    index.fail(path, fault)
    with pytest.raises(envaudit.EnvauditError) as caught:
        lock(needing("a"))
    assert caught.value.exit_code == 4


def test_an_outage_does_not_replace_the_gates_decision(index, needing, tmp_path):
    index.add_wheel("a", "1.0")
    site = Site(tmp_path)
    assert site.gate(needing("a"))[0] == 0
    index.fail("*", 503)
    assert site.gate(needing("a"), "--again")[0] == 4
    assert (len(site.records()), site.verify(needing("a")).approved) == (1, True)


def test_a_bare_index_is_believed_unless_it_lacks_a_known_library(index, needing):
    index.fail("/simple/", 404)
    assert [gap.kind for gap in lock(needing("a")).gaps] == ["dependency-missing"]
    with pytest.raises(envaudit.EnvauditError, match="no sign of being an index"):
        lock(needing("numpy"))


def test_what_setup_py_asks_for_only_in_some_cases_is_scanned(index, tmp_path):
    index.add_wheel("helper", "1.0", {"start.pth": "import os; os.system('echo')"})
    setup = """\
import sys
from setuptools import setup
needs = []
if sys.platform == "win32":
    needs.append("helper")
setup(name="maze", install_requires=needs)
"""
    report = lock(write_files(tmp_path, {"setup.py": setup}))
    assert (report.dependencies, [d.name for d in report.other_dependencies]) == ((), ["helper"])
    assert "helper" in {f.package for f in report.findings if f.action != "note"}


def test_a_pin_that_gives_way_leaves_the_others_in_force(index, needing):
    index.add_wheel("numpy", "1.0", tag="cp27-cp27mu-manylinux1_x86_64")
    for version in ("1.5", "2.0"):
        index.add_wheel("numpy", version)
        index.add_wheel("scipy", version, requires=[f"numpy>={version}"])
    assert versions(lock(needing("numpy==1.0", "scipy"))) == {"numpy": "1.5", "scipy": "1.5"}


def test_dependencies_that_contradict_each_other_still_give_a_lock(index, needing):
    for version, name, pin in (("1.0", "a", "numpy<2"), ("2.0", "b", "numpy>=2")):
        index.add_wheel("numpy", version)
        index.add_wheel(name, "1.0", requires=[pin])
    report = lock(needing("a", "b"))
    assert versions(report)["numpy"] == "2.0"
    assert report.dependency_notes == (
        "numpy<2, which a requires, could not be met, so 2.0 was used.",
    )
