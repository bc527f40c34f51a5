"""Targets as people really pack them give the same snapshot as the clean form."""

import gzip
import hashlib
import io
import os
import pickle
import stat
import tempfile
import unicodedata
import zipfile
from pathlib import Path

import numpy
import pytest

from envaudit.intake import digest_target, open_snapshot
from envaudit.model.limits import InputLimits
from fixtures.pickles.hostile import zstd
from tests.intake.builders import MAZE, as_bytes, inside, link, take, tar_of, zip_link, zip_of
from tests.support import write_files

APPLE_DOUBLE = b"\0\x05\x16\x07\0\x02\0\0Mac OS X        \0\x02" + bytes(100)
DS_STORE = b"\0\0\0\x01Bud1" + bytes(100)
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"

PACKINGS = {
    "zip": lambda path: zip_of(path, MAZE),
    "stored zip": lambda path: zip_of(path, MAZE, zipfile.ZIP_STORED),
    "bzip2 zip": lambda path: zip_of(path, MAZE, zipfile.ZIP_BZIP2),
    "lzma zip": lambda path: zip_of(path, MAZE, zipfile.ZIP_LZMA),
    "wrapped zip": lambda path: zip_of(path, {"my maze/": "", **inside("my maze", MAZE)}),
    "Windows zip": lambda path: zip_of(path, {k.replace("/", "\\"): v for k, v in MAZE.items()}),
    "Finder zip": lambda path: zip_of(
        path,
        inside("maze", MAZE | {".DS_Store": DS_STORE})
        | {"__MACOSX/": "", "__MACOSX/maze/maze/._rooms.py": APPLE_DOUBLE},
    ),
    "tar": lambda path: tar_of(path, MAZE, "w"),
    "tar of a dot": lambda path: tar_of(path, {".": {"type": b"5"}, **inside(".", MAZE)}),
    "macOS tar": lambda path: tar_of(
        path, {"._maze-1.0": APPLE_DOUBLE, **inside("maze-1.0", MAZE)}
    ),
    "tar.bz2": lambda path: tar_of(path, inside("maze-1.0", MAZE), "w:bz2"),
    "tar.xz": lambda path: tar_of(path, inside("x" * 120, MAZE), "w:xz"),
    "tar.zst": lambda path: path.write_bytes(zstd(tar_of(path, MAZE, "w").read_bytes())) and path,
    "repeated member": lambda path: zip_of(path, [*MAZE.items(), *MAZE.items()]),
}


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_an_archive_of_any_name_gives_the_clean_files(tmp_path, pack):
    archive = pack(tmp_path / "UPLOAD 1.DAT")
    taken = take(archive)
    assert taken.contents == as_bytes(MAZE)
    assert (taken.findings, taken.gaps) == ([], [])
    assert taken.subject.sha256 == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert (taken.subject.name, taken.subject.requirements) == ("maze", ("numpy",))


def test_a_zip_written_to_a_pipe_has_its_sizes_after_each_member(tmp_path):
    class Pipe(io.BytesIO):
        def seek(self, *arguments):
            raise OSError

    (tmp_path / "maze.zip").write_bytes(zip_of(Pipe(), MAZE).getvalue())
    taken = take(tmp_path / "maze.zip")
    assert (taken.contents, taken.findings) == (as_bytes(MAZE), [])


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_members_larger_than_one_read_are_whole(tmp_path, method):
    files = {
        "levels.bin": os.urandom(300_000) + bytes(2_000_000),
        "exact.bin": bytes(2**20),
        "none": b"",
    }
    assert take(zip_of(tmp_path / "levels.zip", files, method)).contents == files


def test_finder_writes_decomposed_names_without_saying_that_they_are_utf8(tmp_path):
    name = unicodedata.normalize("NFD", "größe.py").encode()
    archive = zip_of(tmp_path / "maze.zip", {"x" * len(name): "SIZE = 3"})
    archive.write_bytes(archive.read_bytes().replace(b"x" * len(name), name))
    assert list(take(archive).contents) == ["größe.py"]


def test_code_under_finders_names_is_kept(tmp_path):
    files = {
        "__MACOSX/._rooms.py": "import os",
        ".DS_Store": pickle.dumps(3),
        "._start.pth": APPLE_DOUBLE + b"\nimport os\n",
    }
    assert take(zip_of(tmp_path / "maze.zip", files)).contents == as_bytes(files)


def test_an_archives_one_folder_stays_when_it_is_the_package(tmp_path):
    taken = take(zip_of(tmp_path / "maze.zip", {"maze/__init__.py": ""}))
    assert list(taken.contents) == ["maze/__init__.py"]


def test_a_wrapping_folder_stays_importable_when_the_code_imports_it(tmp_path):
    files = {"maze/env.py": "from maze.rooms import SIZE", "maze/rooms.py": "SIZE = 3"}
    assert take(zip_of(tmp_path / "upload.zip", files)).contents == as_bytes(files)


def test_kinds_of_subject(tmp_path):
    wheel = zip_of(tmp_path / "a", {"maze-1.0.dist-info/WHEEL": "", "maze.py": ""})
    sdist = tar_of(tmp_path / "b", inside("maze-1.0", MAZE | {"PKG-INFO": "Name: maze"}))
    single = write_files(tmp_path, {"my maze.PY": "SIZE = 3"}) / "my maze.PY"
    kinds = [take(target).subject.kind for target in (wheel, sdist, single, tmp_path)]
    assert kinds == ["wheel", "sdist", "file", "folder"]
    assert take(single).kinds == {"my maze.PY": "python"}


def _npz():
    numpy.savez(saved := io.BytesIO(), walls=numpy.zeros(3))
    return saved.getvalue()


SAVED_DATA = {
    "walls.zip": _npz(),
    "agent.zip": zip_of(
        io.BytesIO(), {"data": "{}", "policy.pth": "", "_stable_baselines3_version": "2"}
    ).getvalue(),
    "agent.pth.tar": zip_of(
        io.BytesIO(), {"agent/data.pkl": "N.", "agent/version": "3"}
    ).getvalue(),
    "old.pth.tar": pickle.dumps([3]),
    "rollout.tar.gz": gzip.compress(pickle.dumps([3])),
}


@pytest.mark.parametrize("name", SAVED_DATA)
def test_saved_data_stays_one_file(tmp_path, name):
    taken = take(write_files(tmp_path, SAVED_DATA) / name)
    assert taken.contents == {name: SAVED_DATA[name]}


def test_a_package_dressed_as_a_saved_model_is_unpacked(tmp_path):
    files = {"data": "{}", "_stable_baselines3_version": "2", "setup.py": ""}
    assert "setup.py" in take(zip_of(tmp_path / "agent.zip", files)).contents


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("run", "#!/usr/bin/env python3\nprint(3)", "python"),
        ("notes.txt", "import os\nos.getcwd()\n", "python"),
        ("notes.txt", "To start:\nimport maze\nmaze.play()\n", "text"),
        pytest.param("notes.txt", "import os\n" + "os.getcwd()\n" * 30_000, "python", id="long"),
        ("start", "#!/bin/sh\necho hello", "script"),
        ("START.BAT", "echo hello", "script"),
        ("lesson.json", '{"cells": [{"cell_type": "code", "source": ""}]}', "notebook"),
        ("wall.png", b"\x7fELF\x02\x01", "native"),
        ("wall.dat", b"MZ" + bytes(58) + b"\x40\0\0\0PE\0\0", "native"),
        ("mz.py", "MZ = 3" + " " * 80, "python"),
        ("wall.dat", b"\xa7\r\r\n" + bytes(12) + b"\xe3\0", "bytecode"),
        ("start.pth", "import os; os.getcwd()", "text"),
        ("table.pkl", pickle.dumps({"a": 1}), "binary"),
    ],
)
def test_kinds_of_file(tmp_path, name, content, kind):
    assert take(write_files(tmp_path, {name: content})).kinds == {name: kind}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_git_lfs_pointer_is_a_gap(tmp_path, ending):
    taken = take(write_files(tmp_path, {"agent.pkl": LFS_POINTER.replace("\n", ending)}))
    assert taken.gaps == [("lfs-pointer", "agent.pkl")]


def test_a_link_inside_the_root_is_examined_under_its_own_name(tmp_path):
    files = {"data/notes.txt": "SIZE = 3"}
    expected = as_bytes(files | {"rooms.py": "SIZE = 3", "more/notes.txt": "SIZE = 3"})
    folder = write_files(tmp_path / "folder", files)
    (folder / "rooms.py").symlink_to("more/notes.txt")
    (folder / "more").symlink_to("data")
    tar = tar_of(
        tmp_path / "a.tar.gz",
        inside("top", files | {"rooms.py": link("top/data/notes.txt", b"1"), "more": link("data")}),
    )
    zipped = zip_of(
        tmp_path / "a.zip",
        files | {zip_link("rooms.py"): "more/notes.txt", zip_link("more"): "data"},
    )
    for target in (folder, tar, zipped):
        taken = take(target)
        assert (taken.contents, taken.findings, taken.gaps) == (expected, [], [])
        assert taken.kinds["rooms.py"] == "python"


def test_the_folder_digest_is_the_documented_one(tmp_path):
    write_files(tmp_path, {"a/é.py": "one", "a.sh": "two"})
    (tmp_path / "a.sh").chmod(0o755)
    (tmp_path / "b").symlink_to("a.sh")
    (tmp_path / "empty").mkdir()
    records = [("x", b"two", "a.sh"), ("f", b"one", "a/é.py"), ("l", b"a.sh", "b")]
    text = "".join(
        f"{kind} {hashlib.sha256(data).hexdigest()} {path}\0" for kind, data, path in records
    )
    expected = hashlib.sha256(f"envaudit folder 1\n{text}".encode()).hexdigest()
    assert digest_target(str(tmp_path), InputLimits()).sha256 == expected


def test_the_sandboxs_user_can_read_the_snapshot_and_no_other_user_can_reach_it(tmp_path):
    write_files(tmp_path, MAZE)
    (tmp_path / "logs").mkdir()
    previous = os.umask(0o077)
    try:
        with open_snapshot(str(tmp_path), InputLimits()) as snapshot:
            states = [path.stat() for path in (snapshot.root, *snapshot.root.rglob("*"))]
            assert stat.S_IMODE(snapshot.root.parent.stat().st_mode) == 0o700
            assert (snapshot.root / "logs").is_dir()
    finally:
        os.umask(previous)
    assert {stat.S_IMODE(state.st_mode) for state in states} == {0o644, 0o755}
    assert len({state.st_mtime for state in states}) == 1


def test_the_snapshot_is_removed_on_ctrl_c(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def interrupted():
        with open_snapshot(str(write_files(tmp_path / "maze", MAZE)), InputLimits()) as snapshot:
            assert Path(snapshot.root).is_relative_to(temporary)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(temporary.iterdir()) == []
