"""Record the samples of the installed release. Run it once, at the release's commit:

python -m tests.released.record
"""

import json
import os
import shutil
import tempfile
import textwrap
from contextlib import chdir
from pathlib import Path

from envaudit import __version__
from envaudit.knowledge.catalogue import all_rules
from tests.released import interface
from tests.released.support import (
    FOLDER,
    fingerprints,
    hollow_wheel,
    labelled_pickles,
    trial_options,
    unpack,
)
from tests.support import FIXTURES, ROOT, run, write_files
from tests.trial.support import BARE_ENVIRONMENT

POLICIES = {
    "one-step.toml": "[trial]\nsteps = 1\ntotal_seconds = 120\n",
    "granted.toml": '[[grant]]\ncapability = "network"\ntargets = ["levels.invalid"]\n',
    "noted.toml": '[actions.capabilities]\nnetwork = "note"\n',
    "gate.toml": "[trial]\nsteps = 3\ntotal_seconds = 120\n[registry]\napproval_days = 36500\n",
}
DOWNLOADER = 'import urllib.request\n\nurllib.request.urlopen("https://levels.invalid/1")\n'
WALK = """\
class Walk:
    action_space = type("Space", (), {"sample": lambda self: 0})()

    def reset(self):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}
"""
DECIDED = ("--reason", "Read it.", "--reviewer", "reviewer")


def environment(body):
    return {"bare.py": BARE_ENVIRONMENT.format(body=textwrap.indent(body.strip("\n"), " " * 12))}


def decided_submissions():
    """Those that the stored waivers, baselines and attestations are about."""
    launcher = environment("import subprocess\nsubprocess.run(['echo', 'hello'])")
    return {
        "launcher": launcher | {"broken.py": "def (\n"},
        "downloader": {"levels.py": DOWNLOADER},
        "walk": {"walk.py": WALK},
    }


def rule_examples():
    """The examples that must match, for the scan and for the trial."""
    scanned, tried = {}, {}
    for rule in all_rules().values():
        for number, example in enumerate(rule.matches):
            if rule.origin == "trial":
                tried[f"{rule.id}-{number}"] = environment(textwrap.dedent(example))
            else:
                files = example if isinstance(example, dict) else {"example.py": example}
                scanned[f"{rule.id}-{number}"] = files
    return scanned, tried


def fixtures():
    folders = [*FIXTURES.glob("hostile/*"), *FIXTURES.glob("honest/frameworks/*")]
    return {
        f"fixture-{folder.name}": {
            file.relative_to(folder).as_posix(): file.read_text("utf-8")
            for file in sorted(folder.rglob("*"))
            if file.is_file()
        }
        for folder in sorted([*folders, FIXTURES / "honest/corridor"])
    }


def save(name, value):
    Path(name).write_text(json.dumps(value, indent=1, sort_keys=True) + "\n", "utf-8")


def do(*words, expect=0):
    result = run(*words)
    assert result.returncode == expect, (words, result.stdout, result.stderr)
    return result.stdout


def record_decisions():
    """Waivers of a static finding, a trial's finding and a gap, and baselines of each kind."""
    trial = ("launcher", *trial_options(Path()), "--waivers", "waivers.toml")
    do("review", *trial, "--waive-all", "--expires", "2999-01-01", *DECIDED)
    do("vet", *trial, "--format=json", "-o", "report.json")

    scan = ("scan", "downloader", "--format=json")
    waivers = ("--waivers", "downloader-waivers.toml")
    do(
        "review",
        "downloader",
        "--static",
        *waivers,
        "--waive-all",
        "--expires=2999-01-01",
        *DECIDED,
    )
    do(*scan, *waivers, "-o", "baselines/waived.json")
    for name in ("granted", "noted"):
        do(*scan, "--policy", f"{name}.toml", "-o", f"baselines/{name}.json")
    for name in ("waived", "granted"):
        words = (
            "--baseline",
            f"baselines/{name}.json",
            "-o",
            f"baselines/{name}-then-carried.json",
        )
        run(*scan, *words)


def record_store(scratch):
    """A store of trials, as the gate signs them."""
    do("keygen", scratch / "key")
    shutil.copy(scratch / "key.pub", "key.pub")
    gate = ("--store", "store", "--key", scratch / "key", "--policy", "gate.toml")
    do("gate", "walk", "--env", "walk:Walk", *gate)
    run("gate", wheel := hollow_wheel(Path()), *gate)
    wheel.unlink()
    do("gate", "launcher", "--env", "bare:Env", *gate, expect=3)
    do("approve", "launcher", *DECIDED, *gate)
    do("gate", "downloader", *gate, expect=3)
    do("revoke", "downloader", *DECIDED, "--revocation-list", "revoked.jsonl", *gate)
    reading = ("--store", "store", "--key", "key.pub", "--format=json")
    Path("verify.json").write_text(do("verify", "launcher", *reading), "utf-8")
    Path("history.jsonl").write_text(do("history", *reading), "utf-8")


def main():
    release = FOLDER / __version__
    release.mkdir()
    with chdir(release), tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["ENVAUDIT_CONFIG_DIR"] = str(scratch / "configuration")
        write_files(release, POLICIES | {".gitattributes": "* -text\n"})
        save("interface.json", interface.describe())
        for schema in ROOT.glob("schemas/*.schema.json"):
            shutil.copy(schema, schema.name)
        scanned, tried = rule_examples()
        scanned |= fixtures()
        save("submissions.json", {"scan": scanned, "vet": tried, "decided": decided_submissions()})
        found = {
            "scan": fingerprints("scan", unpack(scanned, scratch) | labelled_pickles()),
            "vet": fingerprints("vet", unpack(tried, scratch), *trial_options(release)),
        }
        save("fingerprints.json", found)
        decided = unpack(decided_submissions(), release)
        record_decisions()
        record_store(scratch)
        for submission in decided.values():
            shutil.rmtree(submission)


if __name__ == "__main__":
    main()
