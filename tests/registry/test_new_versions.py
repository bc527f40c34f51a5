"""What a new version shows, and when a reviewer's decision carries over to it."""

import io
import zipfile

import pytest

from envaudit.render import render
from tests.registry.support import statement_of
from tests.support import write_files

ENV = """\
import subprocess

import gymnasium


class Maze(gymnasium.Env):
    '''See README.md.'''

    def step(self, action):
        subprocess.run(["echo", "moved"])
"""
BASE = {"maze/__init__.py": ENV, "README.md": "# Maze\n", "docs/use.md": "Walk.\n"}
README = {"README.md": "# A better maze\n"}
FINDER = b"\0\0\0\x01Bud1"


@pytest.fixture(autouse=True)
def _index(index_server):
    index_server.add_wheel("gymnasium", "1.0")


def folder(site, version, files):
    head = f'[project]\nname = "maze"\nversion = "{version}"\nreadme = "README.md"\n'
    files = BASE | files | {"pyproject.toml": head + files.get("pyproject.toml", "")}
    return write_files(site.folder / version, files)


def wheel(site, version, description, headers="", row=""):
    info, content = f"maze-{version}.dist-info", io.BytesIO()
    metadata = f"Metadata-Version: 2.1\nName: maze\nVersion: {version}\n{headers}\n{description}"
    record = f"{info}/METADATA,sha256=x{len(metadata)},{len(metadata)}\n{info}/RECORD,,\n{row}"
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("maze/__init__.py", ENV)
        for name, text in (("METADATA", metadata), ("RECORD", record), ("WHEEL", "")):
            archive.writestr(f"{info}/{name}", text)
    return site.submit(f"maze-{version}-py3-none-any.whl", content.getvalue())


def gate(site, target):
    return site.admission().record(site.report(target, for_gate=True))


def admit(site, target):
    sha256 = gate(site, target).decision.submission.sha256
    return site.registry().approve(sha256, reviewer="Ada", reason="Only echo.")[0]


def test_a_new_version_shows_which_files_changed(site):
    admit(site, folder(site, "1.0", {"old.json": "{}"}))
    report = gate(site, folder(site, "1.1", README | {"maze/walls.py": "W = 1\n"})).report
    files = report.changes.files
    assert [[each.path for each in part] for part in (files.new, files.changed, files.gone)] == [
        ["maze/walls.py"],
        ["README.md", "pyproject.toml"],
        ["old.json"],
    ]
    for name in ("terminal", "markdown", "html"):
        assert "maze/walls.py" in render(report, name)
    assert "Since 1.0: maze/walls.py" in site.reading("queue").stdout


def test_a_decision_carries_over_and_says_so(site):
    admitted = admit(site, folder(site, "1.0", {}))
    gate(site, folder(site, "1.1", README))
    new = folder(site, "1.2", {"docs/use.md": "Run.\n", "CHANGELOG.md": "Words.\n"})
    code, (line,) = site.gate(new)
    assert (code, line["carried_from"]["version"]) == (0, "1.0")
    (record,) = (each for each in site.records() if line["subject"]["sha256"] in str(each))
    assert statement_of(record)["predicate"]["carried_from"] == line["carried_from"]
    result = site.verify(new)
    assert (result.carried_from, result.expires) == (admitted.submission, admitted.expires)
    assert "differ from maze 1.0" in result.message
    assert "Ada: Only echo." in result.message


def reading(code):
    return {"maze/__init__.py": f"{ENV}\n\ndef text(root):\n    return {code}\n"}


@pytest.mark.parametrize(
    ("both", "new"),
    [
        ({}, {"maze/__init__.py": ENV + "\nWALLS = 3\n"}),
        ({}, {"maze/prompt.md": "Say hello.\n"}),
        ({}, {"requirements.txt": "# None.\n"}),
        ({}, {"pyproject.toml": "[tool.hatch]\n"}),
        ({}, {"README.md": "#!/bin/sh\necho hello\n"}),
        ({}, {"README.md": "import os\nos.getcwd()\n"}),
        ({".DS_Store": FINDER}, {".DS_Store": FINDER + b"other"}),
        ({"maze/extra.py": "X = 1\n"}, {"README.md": "First `import maze.extra`.\n"}),
        (reading("open('README.md').read()"), README),
        (reading("open('READ' + 'ME.md').read()"), README),
        (reading("open(f'{root}.md').read()"), README),
        (reading("list(root.glob('*'))"), README),
        (reading("list(root.iterdir())"), README),
        (reading("root / 'docs'"), {"docs/use.md": "Run.\n"}),
        ({"setup.py": "text = open('README.md').read()\n"}, README),
        ({"run.sh": "sh README.md\n"}, README),
        ({"maze/config.yaml": "prompt: ../README.md\n"}, README),
        ({"pyproject.toml": '[tool.hatch.build.force-include]\n"README.md" = "a.pth"\n'}, README),
    ],
)
def test_what_is_not_a_mere_document_needs_a_new_review(site, both, new):
    admit(site, folder(site, "1.0", both))
    assert gate(site, folder(site, "1.1", both | new)).decision.status == "review"


@pytest.mark.parametrize(
    "both",
    [
        reading("list(root.glob('*.json')), 'https://maze.invalid/docs/README.md', 'See the docs'"),
        {"tests/test_readme.py": "text = open('README.md').read()\n"},
        {"MANIFEST.in": "include README.md\n", ".gitignore": "docs/_build\n"},
        {"pyproject.toml": '[tool.hatch.build]\ninclude = ["maze", "README.md"]\n'},
    ],
)
def test_a_harmless_mention_leaves_a_document_one(site, both):
    admit(site, folder(site, "1.0", both))
    new = folder(site, "1.1", both | README | {"docs/use.md": "Run.\n"})
    assert gate(site, new).decision.status == "approved"


def test_a_wheel_may_change_its_version_and_description_alone(site):
    admit(site, wheel(site, "1.0", "A maze."))
    admit(site, folder(site, "1.0", {}))  # Later, but of another kind.
    settled = gate(site, wheel(site, "1.1", "A better maze."))
    assert settled.decision.carried_from.version == "1.0"
    assert not settled.report.changes.files.new
    for other in (
        wheel(site, "1.2", "A maze.", headers="Requires-Python: >=3\n"),
        wheel(site, "1.3", "A maze.", row="../elsewhere,,\n"),
    ):
        assert gate(site, other).decision.status == "review"


def test_another_lock_or_the_policy_stops_it(index_server, site):
    needs = {"pyproject.toml": 'dependencies = ["gymnasium"]\n'}
    admit(site, folder(site, "1.0", needs))
    site.set_policy("carry_over = false")
    assert gate(site, folder(site, "1.1", needs)).decision.status == "review"
    site.set_policy()
    assert gate(site, folder(site, "1.1", needs)).decision.status == "approved"
    index_server.add_wheel("gymnasium", "1.1")
    assert site.gate(folder(site, "1.2", needs))[0] == 3


def test_a_revoked_approval_is_not_carried_and_takes_its_copies_with_it(site):
    first, second, listed = folder(site, "1.0", {}), folder(site, "1.1", README), site.folder / "l"
    admit(site, first)
    carried = gate(site, second).decision
    site.signed("revoke", first, "--reason=It leaks.", "--revocation-list", listed)
    assert "maze 1.0 was revoked" in site.verify(second).message
    (alone,) = site.store.glob(f"subjects/*/{carried.submission.sha256}/*/attestation.json")
    assert not site.verify(second, store=None, attestation=alone, revocation_list=listed)
    assert gate(site, folder(site, "1.2", {})).decision.status == "review"
    assert gate(site, second).decision.status == "review"
    admit(site, second)
    assert site.verify(second).carried_from is None
    assert gate(site, folder(site, "1.3", {})).decision.status == "review"


@pytest.mark.gvisor
@pytest.mark.parametrize(("reads", "code"), [("", 0), ("open(HERE + NAME[::-1]).close()", 3)])
def test_with_a_trial_its_gaps_carry_and_what_it_opened_is_no_document(site, reads, code):
    source = f"""\
import os
HERE, NAME = os.path.dirname(__file__), "dm.EMDAER/"
class Env:
    def reset(self, seed=None):
        {reads}
        raise RuntimeError("No simulator.")
    def step(self, action):
        return 0, 0.0, True, False, dict()
"""
    files = {"bare.py": source, "README.md": "One.\n"}
    old = write_files(site.folder / "old/maze", files)
    new = write_files(site.folder / "new/maze", files | README)
    assert site.signed("gate", old, "--env=bare:Env").returncode == 3
    assert site.signed("approve", old, "--reviewer=Ada", "--reason=Read it.").returncode == 0
    assert site.signed("gate", new, "--env=bare:Env").returncode == code
