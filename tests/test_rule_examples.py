"""Each static rule's examples are its tests. The trial's are in `trial/test_rule_examples.py`."""

import json
import pickle
import zipfile

import pytest

from envaudit.knowledge.catalogue import all_rules
from envaudit.model.dependencies import DependencyRequest
from tests.containers.support import vet_task
from tests.dependencies.test_advisories import record, span
from tests.intake.builders import link, tar_of, zip_of
from tests.package.test_bytecode import CACHED, OTHER, SOURCE, pyc
from tests.policy.support import metadata, policy_of
from tests.support import scan, web_server, write_files
from tests.trial.support import vet_step

EXAMPLES = [
    pytest.param(rule.id, example, expected, id=f"{rule.id}-{kind}-{number}")
    for rule in all_rules().values()
    if rule.origin != "trial"
    for kind, expected in (("matches", True), ("ignores", False))
    for number, example in enumerate(getattr(rule, kind))
]


@pytest.mark.parametrize(("rule_id", "example", "expected"), EXAMPLES)
def test_example(tmp_path, rule_id, example, expected):
    files = example if isinstance(example, dict) else {"example.py": example}
    report = scan(write_files(tmp_path, files))
    assert (rule_id in {finding.rule for finding in report.findings}) == expected
    if not expected:
        assert not report.gaps, "an example that was not examined proves nothing"


def folder(files, **options):
    return lambda path: scan(write_files(path, files), **options)


def archive(pack, members):
    return lambda path: scan(pack(path / "maze", members))


def zip_that_lists(count):
    def build(path):
        with zipfile.ZipFile(path / "maze", "w") as packed:
            packed.writestr("a.py", "")
            packed.writestr("b.py", "")
            del packed.filelist[count:]
        return scan(path / "maze")

    return build


def advised(identifier, **entry):
    def build(path):
        write_files(path, {"osv/a.json": json.dumps(record(identifier, entry))})
        target = write_files(path / "maze", {"pyproject.toml": metadata("maze-tools", "1.0")})
        return scan(target, dependencies=DependencyRequest(advisories=str(path / "osv")))

    return build


def gated(requirement):
    return folder({"pyproject.toml": metadata("maze", requires=[requirement])}, for_gate=True)


def step(body, limits=None, **request):
    return lambda path: vet_step(path, body, limits, **request)


def allowed_host(body):
    def build(path):
        with web_server() as server:
            return vet_step(path, body.format(url=server.url), allowed_hosts=(server.host,))

    return build


def task(*parts, **more):
    return lambda path: vet_task(path, *parts, **more)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"
NO_PICKLES = policy_of("pickles = 'reject'")
ONE_REGISTRY = policy_of("images.allowed = ['images.invalid']")
NO_MAZE = policy_of("sources.blocked = ['pypi:maze']")
# For rules whose examples cannot be text: what must be reported, and what must not.
BUILT = {
    "member-leaves-root": (
        archive(zip_of, {"../a.py": "", "b": ""}),
        archive(zip_of, {"..a.py": ""}),
    ),
    "link-leaves-root": (
        archive(tar_of, {"a": link("../b"), "b": ""}),
        archive(tar_of, {"a": link("b"), "b": ""}),
    ),
    "colliding-paths": (
        archive(zip_of, {"a.py": "", "A.py": "1"}),
        archive(zip_of, {"a.py": "", "b/A.py": "1"}),
    ),
    "unread-lfs-data": (folder({"a.py": "", "results.jsonl": POINTER}), folder({"a.py": ""})),
    "ambiguous-archive": (zip_that_lists(1), zip_that_lists(2)),
    "bytecode-without-source": (
        folder({"maze/env.pyc": pyc(SOURCE)}),
        archive(zip_of, {"maze/env.py": SOURCE, CACHED: pyc(SOURCE)}),
    ),
    "bytecode-differs-from-source": (
        archive(zip_of, {"maze/env.py": SOURCE, CACHED: pyc(OTHER)}),
        archive(zip_of, {"maze/env.py": SOURCE, CACHED: pyc(SOURCE)}),
    ),
    "bandit-capability": (
        folder({"env.py": "import paramiko\ndef go(client):\n    client.exec_command('echo')\n"}),
        folder({"env.py": "import os\nos.system('echo')\n"}),
    ),
    "pickle-refused": (
        folder({"a.dat": pickle.dumps([1])}, policy=NO_PICKLES),
        folder({"a.dat": "[1]"}, policy=NO_PICKLES),
    ),
    "image-refused": (
        folder({"Dockerfile": "FROM other.invalid/maze:1\n"}, policy=ONE_REGISTRY),
        folder({"Dockerfile": "FROM images.invalid/maze:1\n"}, policy=ONE_REGISTRY),
    ),
    "source-refused": (
        folder({"pyproject.toml": metadata("maze")}, policy=NO_MAZE),
        folder({"pyproject.toml": metadata("pong")}, policy=NO_MAZE),
    ),
    "dependency-malware": (
        advised("MAL-0-1", versions=["1.0"]),
        advised("MAL-0-1", versions=["2"]),
    ),
    "dependency-possible-malware": (
        advised("MAL-0-1", ranges=[span("introduced=abc", "GIT")]),
        advised("MAL-0-1", versions=["2"]),
    ),
    "dependency-vulnerability": (
        advised("TEST-0-1", ranges=[span("introduced=0 fixed=2")]),
        advised("TEST-0-1", ranges=[span("introduced=0 fixed=1")]),
    ),
    "unknown-dependency": (gated("maze-helper"), gated("numpy")),
    "trial-allowed-host": (
        allowed_host("import urllib.request; urllib.request.urlopen({url!r}).read()"),
        allowed_host("print({url!r})"),
    ),
    "trial-container-process": (task(), step("pass")),
    "task-solution-fails": (task(check="false"), task()),
    "task-pays-for-nothing": (task("RUN touch /tmp/solved"), task()),
    "trial-credentials-used": (
        step("import requests; requests.get('http://maps.invalid/')", requirements=("requests",)),
        step("import requests", requirements=("requests",)),
    ),
    "trial-limit-breached": (
        step(
            "self.held = [b'x' * 2**20 for _ in range(900)]\nwhile True: pass", {"memory_mib": 400}
        ),
        step("self.held = b'x' * 2**20", {"memory_mib": 400}),
    ),
}


@pytest.mark.parametrize("expected", [True, False], ids=["matches", "ignores"])
@pytest.mark.parametrize(
    "rule_id",
    [
        pytest.param(i, marks=[pytest.mark.gvisor] * i.startswith(("trial-", "task-")))
        for i in BUILT
    ],
)
def test_built_example(request, tmp_path, rule_id, expected):
    if rule_id == "unknown-dependency":
        index = request.getfixturevalue("index_server")
        index.add_wheel("maze-helper", "1.0")
        index.add_wheel("numpy", "2.0")
    report = BUILT[rule_id][0 if expected else 1](tmp_path)
    assert (rule_id in {finding.rule for finding in report.findings}) == expected
    assert expected or not report.gaps, "an example that was not examined proves nothing"


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_rule_has_examples_that_run(rule):
    assert (rule.matches and rule.ignores) or rule.id in BUILT
    assert bool(rule.tested_by) == (rule.id in BUILT)
