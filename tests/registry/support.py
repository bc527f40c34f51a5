"""A registry in a temporary folder, used through the real command or in this process."""

import base64
import json
import os
import time

import envaudit
from envaudit.policy import load_policy
from envaudit.registry import keys
from envaudit.registry.admission import Admission
from envaudit.registry.registry import Registry
from envaudit.registry.store import Store
from tests.support import run, scan, write_files

HONEST = "def reward(distance):\n    return -distance\n"
DOUBTFUL = "import subprocess\n\nsubprocess.run(['echo', 'hello'])\n"
HOSTILE = "import base64\n\nexec(base64.b64decode('cHJpbnQoMSk='))\n"


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.key, self.public = folder / "key", folder / "key.pub"
        self.store, self.policy = folder / "store", folder / "policy.toml"
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.environment = os.environ | {"TMPDIR": str(self.temporary)}
        keys.generate(self.key)
        self.set_policy()

    def set_policy(self, text=""):
        self.policy.write_text(f"[registry]\nsign_static = true\n{text}\n")

    def submit(self, name, text=HONEST):
        return write_files(self.folder / "in", {name: text}) / name

    def gate_words(self, *words):
        own = ["--store", self.store, "--key", self.key, "--policy", self.policy, "--static"]
        return [str(word) for word in ("gate", *words, *own)]

    def gate(self, *words, **options):
        """The exit code and the JSON lines of the real command."""
        result = run(*self.gate_words(*words), "--format=json", env=self.environment, **options)
        return result.returncode, [json.loads(line) for line in result.stdout.splitlines()]

    def signed(self, *words):
        return run(*words, "--store", self.store, "--key", self.key)

    def reading(self, *words):
        return run(*words, "--store", self.store, "--key", self.public)

    def registry(self, key=None, trust=()):
        signing = keys.load_signing_key(key or self.key)
        return Registry(Store.open_or_create(self.store), signing, signing.with_others(trust))

    def report(self, target, **options):
        return scan(target, policy=load_policy(self.policy), examine_everything=True, **options)

    def admission(self, *, key=None, trust=(), trial=None, again=False):
        return Admission(self.registry(key, trust), load_policy(self.policy), trial, again)

    def record(self, target, **options):
        """Scan and sign in this process, which is quicker than the command."""
        return self.admission(**options).record(self.report(target))

    def verify(self, target, **options):
        return envaudit.verify(target, **{"store": self.store, "keys": self.public} | options)

    def records(self):
        return sorted(self.store.glob("subjects/*/*/*"))


def statement_of(record):
    envelope = json.loads((record / "attestation.json").read_text())
    return json.loads(base64.b64decode(envelope["payload"]))


def edit_payload(record, replacements, *, key_id=None):
    file = record / "attestation.json"
    envelope = json.loads(file.read_text())
    payload = base64.b64decode(envelope["payload"]).decode()
    for old, new in replacements.items():
        assert old in payload
        payload = payload.replace(old, new)
    envelope["payload"] = base64.b64encode(payload.encode()).decode()
    if key_id:
        envelope["signatures"][0]["keyid"] = key_id
    file.write_text(json.dumps(envelope))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value
