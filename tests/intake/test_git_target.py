"""`git+URL` targets, against repositories made by the test."""

import pytest

from envaudit.intake.git import parse_address
from envaudit.model.errors import TargetError, UsageError
from tests.intake.builders import MAZE, as_bytes, commit_all, git, take
from tests.support import write_files


@pytest.fixture
def origin(tmp_path):
    return write_files(tmp_path / "origin", MAZE)


def test_a_ref_is_resolved_to_its_commit(origin):
    first = commit_all(origin)
    git(origin, "tag", "-m", "The first", "v1")
    git(origin, "branch", "release/1")
    second = commit_all(write_files(origin, {"more.py": ""}))
    assert take(f"git+{origin.as_uri()}").subject.commit == second
    for ref in ("v1", "release/1", first, first[:8]):
        taken = take(f"git+{origin.as_uri()}@{ref}")
        assert (taken.subject.commit, taken.contents) == (first, as_bytes(MAZE))
    for ref in ("absent", "0123456789"):
        with pytest.raises(TargetError, match=ref):
            take(f"git+{origin.as_uri()}@{ref}")


def test_the_digest_is_that_of_a_checkout(origin):
    (origin / "maze/rooms.py").chmod(0o755)
    (origin / "rooms.py").symlink_to("maze/rooms.py")
    commit_all(origin)
    assert take(f"git+{origin.as_uri()}").subject.sha256 == take(origin).subject.sha256
    inner = take(f"git+{origin.as_uri()}#subdirectory=maze")
    assert inner.subject.sha256 == take(origin / "maze").subject.sha256


def test_attributes_neither_hide_nor_run_anything(tmp_path, origin, monkeypatch):
    files = MAZE | {".gitattributes": "*.py export-ignore filter=mark eol=crlf"}
    commit_all(write_files(origin, files))
    mark = f"touch {tmp_path}/marker"
    hooks = {
        f"hooks/{name}": f"#!/bin/sh\n{mark}" for name in ("post-checkout", "reference-transaction")
    }
    for hook in write_files(tmp_path, hooks).glob("hooks/*"):
        hook.chmod(0o755)
    for key, value in (("core.fsmonitor", mark), ("uploadpack.packObjectsHook", mark)):
        git(origin, "config", key, value)
    own = f'[filter "mark"]\nsmudge = {mark}\n[core]\nhooksPath = {tmp_path}/hooks'
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write_files(tmp_path, {"config": own}) / "config"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "absent"))
    assert take(f"git+{origin.as_uri()}").contents == as_bytes(files)
    assert not (tmp_path / "marker").exists()


def test_a_repository_that_claims_to_be_partial_starts_no_transport(tmp_path, origin):
    commit_all(origin)
    blob = git(origin, "rev-parse", "HEAD:maze/rooms.py")
    (origin / ".git/objects" / blob[:2] / blob[2:]).unlink()
    git(origin, "config", "remote.more.url", str(origin))
    git(origin, "config", "remote.more.promisor", "true")
    git(origin, "config", "remote.more.uploadpack", f"touch {tmp_path}/marker; false")
    with pytest.raises(TargetError):
        take(f"git+{origin.as_uri()}")
    assert not (tmp_path / "marker").exists()


def test_a_submodule_is_a_gap(origin):
    commit = commit_all(origin)
    git(origin, "update-index", "--add", "--cacheinfo", f"160000,{commit},vendor/walls")
    git(origin, "commit", "-m", "Add a submodule")
    assert take(f"git+{origin.as_uri()}").gaps == [("git-submodule", "vendor/walls")]


def _commit_trees(origin, names, depth):
    tree = git(origin, "rev-parse", f"{commit_all(origin)}:maze")
    for _ in range(depth):
        tree = git(
            origin, "mktree", input="".join(f"040000 tree {tree}\t{name}\n" for name in names)
        )
    git(origin, "update-ref", "HEAD", git(origin, "commit-tree", "-m", "Nest", tree))
    return f"git+{origin.as_uri()}"


def test_a_tree_that_multiplies_meets_the_limit(origin):
    with pytest.raises(TargetError, match=r"\[input\] files"):
        take(_commit_trees(origin, "abcdefgh", 12), files=1000)


def test_a_tree_that_leaves_the_root_is_a_finding(origin):
    assert ("member-leaves-root", None) in take(_commit_trees(origin, [".."], 1)).findings


@pytest.mark.parametrize(
    "target",
    [
        "git+ext::echo hello",
        "git+--upload-pack=echo:",
        "git+other://code.invalid/maze",
        "git+ssh://-oProxyCommand=echo/maze",
        "git+ssh://-oProxyCommand=echo@code.invalid/maze",
        "git+https://code.invalid/maze@--upload-pack=echo",
        "git+https://code.invalid/maze@main:refs/heads/other",
        "git+https://code.invalid/maze#subdirectory=../other",
    ],
)
def test_an_address_that_could_be_a_command_is_refused(target):
    with pytest.raises(UsageError):
        parse_address(target)


def test_credentials_are_not_shown():
    address = parse_address("git+https://reviewer:opensesame@code.invalid/maze.git@v1")
    assert address.url == "https://reviewer:opensesame@code.invalid/maze.git"
    assert (address.shown, address.name) == ("git+https://code.invalid/maze.git@v1", "maze")
    assert (
        parse_address("git+ssh://git@code.invalid/maze").shown == "git+ssh://git@code.invalid/maze"
    )
