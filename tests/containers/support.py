"""Small images and tasks. The base image is made of this machine's own shell and a few tools."""

import gzip
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path

from envaudit.images.oci import ARCHITECTURE
from tests.support import write_files
from tests.trial.support import vet

BASE = "images.invalid/base:1"
PROGRAMS = ["bash", "cat", "chroot", "id", "ln", "ls", "mkdir", "rm", "sleep", "stat", "touch"]
ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nplayer:x:1200:1300::/home/player:/bin/sh\n",
    "etc/group": "root:x:0:\nplayers:x:1300:\n",
}


def entry(kind, target="", **fields):
    member = tarfile.TarInfo()
    member.type, member.linkname, member.mode = kind, target, 0o755
    for name, value in fields.items():
        setattr(member, name, value)
    return member


def layer(members):
    """A plain tar of `{name: text, bytes or entry}`, in that order."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            content = content.encode() if isinstance(content, str) else content
            is_file = isinstance(content, bytes)
            member = entry(tarfile.REGTYPE, size=len(content)) if is_file else content
            member.name = name
            archive.addfile(member, io.BytesIO(content) if is_file else None)
    return stream.getvalue()


@cache
def base_layer():
    paths = {name: shutil.which(name, path="/usr/bin:/bin:/usr/sbin") for name in PROGRAMS}
    linked = subprocess.run(["ldd", *paths.values()], capture_output=True, text=True, check=True)
    files = {f"bin/{name}": Path(path).read_bytes() for name, path in paths.items()}
    libraries = sorted(set(re.findall(r"(/\S+) \(0x", linked.stdout)))
    files |= {path[1:]: Path(path).read_bytes() for path in libraries}
    others = {"bin/sh": entry(tarfile.SYMTYPE, "bash"), "tmp": entry(tarfile.DIRTYPE, mode=0o1777)}
    return layer(files | others | ACCOUNTS)


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Blobs(dict):
    """The parts of images, by digest."""

    def put(self, content, kind):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self[digest(content)] = content
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": digest(content), "size": len(content)}

    def image(self, *layers, architecture=ARCHITECTURE, pack=None, **settings):
        pack = pack or (lambda plain: gzip.compress(plain, 1, mtime=0))
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(each) for each in layers]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.put(platform | {"rootfs": rootfs, "config": settings}, "config.v1+json"),
            "layers": [self.put(pack(each), "layer.v1.tar+gzip") for each in layers],
        }
        return self.put(manifest, "manifest.v1+json") | {"platform": platform}

    def index(self, *images):
        kind = "application/vnd.oci.image.index.v1+json"
        content = {"schemaVersion": 2, "mediaType": kind, "manifests": images}
        return self.put(content, "index.v1+json")

    def layout(self, *listed):
        files = {f"blobs/{name.replace(':', '/')}": content for name, content in self.items()}
        index = json.dumps({"schemaVersion": 2, "manifests": listed})
        return files | {"oci-layout": '{"imageLayoutVersion": "1.0.0"}', "index.json": index}


def write_image(folder, *layers, **settings):
    blobs = Blobs()
    return write_files(folder, blobs.layout(blobs.image(base_layer(), *layers, **settings)))


def task_files(dockerfile="", check="true", solution="", toml="", base=BASE, **more):
    """A task that pays if the solution has run and the commands of `check` all succeed."""
    checks = f"test -e /tmp/solved\n{check}"
    return {
        "task.toml": toml,
        "instruction.md": "Do as the solution does.",
        "environment/Dockerfile": f"FROM {base}\n{dockerfile}\n",
        "solution/solve.sh": f"#!/bin/bash\n{solution}\ntouch /tmp/solved\n",
        # In a condition, bash ignores `set -e`.
        "tests/test.sh": f"#!/bin/bash\n( set -ex\n{checks}\n)\n"
        "echo $(( $? == 0 )) > /logs/verifier/reward.txt\n",
    } | more.get("files", {})


def vet_task(folder, *parts, limits=None, images=None, request=None, **more):
    images = {BASE: write_image(folder / "base")} if images is None else images
    task = write_files(folder / "task", task_files(*parts, **more))
    return vet(task, limits, images=images, **request or {})


def open_items(report):
    findings = [f for f in report.findings if f.action != "note"]
    return [(f.rule, f.message, *f.evidence) for f in findings] + [
        (gap.kind, gap.reason) for gap in report.gaps
    ]


def assert_solved(report):
    assert open_items(report) == []
    assert {(r.solved["reward"], r.unsolved["reward"]) for r in report.trial.rewards} == {(1, 0)}
