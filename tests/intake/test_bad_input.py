"""Hostile and damaged targets end in a finding, a gap or a clear error."""

import gzip
import io
import os
import struct
import tarfile
import zipfile
import zlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import MIB
from fixtures.pickles.hostile import zstd
from tests.intake.builders import MAZE, as_bytes, inside, link, take, tar_of, zip_link, zip_of
from tests.support import write_files

PACKERS = [zip_of, tar_of]


def test_a_missing_path_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="no file or folder"):
        take(tmp_path / "absent")


def test_nothing_to_examine_is_an_error(tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    (tmp_path / "file.py").touch()
    os.mkfifo(tmp_path / "pipe")
    zip_of(tmp_path / "none.zip", {})
    tar_of(tmp_path / "none.tar.gz", {})
    (tmp_path / "maze.whl").write_text("<html>Not found</html>")
    (tmp_path / "maze").write_bytes(b"7z\xbc\xaf\x27\x1c\0\x04")
    for target in tmp_path.iterdir():
        with pytest.raises(TargetError):
            take(target)


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    "name", ["../out.py", "a/../../out.py", "..\\out.py", "C:\\out.py", "{}/out.py"]
)
def test_a_member_that_leaves_the_root_is_not_written(tmp_path, pack, name):
    taken = take(pack(tmp_path / "maze", MAZE | {name.format(tmp_path): "SIZE = 3"}))
    assert taken.findings == [("member-leaves-root", None)]
    assert taken.contents == as_bytes(MAZE)
    assert not (tmp_path / "out.py").exists()


def test_links_that_leave_the_root_are_not_followed(tmp_path):
    private = write_files(tmp_path / "private", {"key": "secret"})
    folder = write_files(tmp_path / "folder", MAZE)
    (folder / "out").symlink_to("../private/key")
    for target in (
        folder,
        zip_of(tmp_path / "a", MAZE | {zip_link("out"): str(private)}),
        tar_of(tmp_path / "b", MAZE | {"out": link(f"{private}/key", tarfile.LNKTYPE)}),
        tar_of(tmp_path / "c", MAZE | {"out": link("../private/key", tarfile.LNKTYPE)}),
        tar_of(tmp_path / "d", inside("top", MAZE | {"out": link("../private")})),
    ):
        taken = take(target)
        assert (taken.findings, taken.contents) == ([("link-leaves-root", "out")], as_bytes(MAZE))


def test_a_link_can_leave_the_root_through_another(tmp_path):
    taken = take(tar_of(tmp_path / "a", MAZE | {"maze/up": link(".."), "out": link("maze/up/..")}))
    assert ("link-leaves-root", "out") in taken.findings


def test_nothing_is_written_through_a_link(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    taken = take(tar_of(tmp_path / "a", {"out": link(str(outside)), "out/marker": "x"}))
    assert taken.findings == [("link-leaves-root", "out")]
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize(
    "links", [{"a": "a"}, {"a": "b", "b": "a"}, {"a": "."}, {"maze/a": "../maze"}, {"a": "absent"}]
)
def test_a_link_that_loops_or_dangles_is_a_gap(tmp_path, links):
    write_files(tmp_path, MAZE)
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    taken = take(tmp_path)
    assert taken.gaps == [("broken-link", name) for name in links]
    assert taken.contents == as_bytes(MAZE)


@pytest.mark.parametrize("leaf", [{"d30/leaf": "x"}, {"d30/leaf": link("absent")}])
def test_links_that_multiply_a_folder_meet_the_limit(tmp_path, leaf):
    links = {f"d{level}/{side}": link(f"../d{level + 1}") for level in range(30) for side in "ab"}
    with pytest.raises(TargetError, match=r"\[input\] files"):
        take(tar_of(tmp_path / "a", links | leaf), files=500)


def test_a_pipe_is_never_opened(tmp_path):
    folder = write_files(tmp_path / "folder", MAZE)
    os.mkfifo(folder / "pipe.py")
    archive = tar_of(tmp_path / "a", MAZE | {"pipe.py": {"type": tarfile.FIFOTYPE}})
    for target in (folder, archive):
        assert take(target).gaps == [("special-file", "pipe.py")]


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    "names",
    [
        ("env.py", "env.py"),
        ("env.py", "./env.py"),
        ("env.py", "ENV.py"),
        ("env", "env/more.py"),
        ("env/more.py", "env"),
    ],
)
def test_both_of_two_colliding_members_are_examined(tmp_path, pack, names):
    taken = take(
        pack(tmp_path / "a", [*MAZE.items(), *zip(names, ("first", "second"), strict=True)])
    )
    assert [rule for rule, _ in taken.findings] == ["colliding-paths"]
    assert {b"first", b"second"} <= set(taken.contents.values())


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    ("limit", "files"),
    [
        ({"files": 5}, {f"{number}.py": "" for number in range(6)}),
        ({"files": 5}, {"a/b/c/d/e/f/g.py": ""}),
        ({"file_mib": 1}, {"large": bytes(MIB + 1)}),
        ({"total_mib": 1}, {"a": bytes(MIB // 2 + 1), "b": bytes(MIB // 2)}),
    ],
)
def test_a_limit_is_named(tmp_path, pack, limit, files):
    for target in (pack(tmp_path / "a", files), write_files(tmp_path / "folder", files)):
        with pytest.raises(TargetError, match=rf"\[input\] {next(iter(limit))}"):
            take(target, **limit)


@pytest.mark.parametrize("pack", PACKERS)
def test_a_bomb_is_refused_until_the_policy_allows_it(tmp_path, pack):
    bomb = pack(tmp_path / "a", {"zeros": bytes(40 * MIB)})
    with pytest.raises(TargetError, match=r"\[input\] expansion_ratio"):
        take(bomb)
    assert take(bomb, expansion_ratio=2000).subject.bytes == 40 * MIB


def test_a_bomb_after_the_end_of_a_tar_is_refused(tmp_path):
    plain = tar_of(tmp_path / "a", MAZE, "w").read_bytes()
    (tmp_path / "b").write_bytes(gzip.compress(plain + bytes(40 * MIB)))
    with pytest.raises(TargetError, match=r"\[input\] expansion_ratio"):
        take(tmp_path / "b")


def _patch_index(archive, offset, layout, *values):
    data = bytearray(archive.read_bytes())
    struct.pack_into(layout, data, data.rindex(b"PK\x01\x02") + offset, *values)
    archive.write_bytes(data)
    return archive


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_cannot_hide_code_past_its_stated_size(tmp_path, method):
    archive = zip_of(tmp_path / "a", {"env.py": "SIZE = 3\nimport os"}, method)
    _patch_index(archive, 16, "<I", zlib.crc32(b"SIZE = 3"))
    with pytest.raises(TargetError, match="stated"):
        take(_patch_index(archive, 24, "<I", len("SIZE = 3")))


def test_members_that_share_their_data_are_refused(tmp_path):
    archive = zip_of(tmp_path / "a", [("env.py", "SIZE = 3")] * 2)
    with pytest.raises(TargetError, match="overlap"):
        take(_patch_index(archive, 42, "<I", 0))


def test_a_member_that_the_index_leaves_out_is_a_finding(tmp_path):
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        archive.writestr("hidden.pth", "import os")
        archive.writestr("env.py", "")
        del archive.filelist[0]
    assert take(tmp_path / "a").findings == [("ambiguous-archive", None)]


def test_a_member_with_a_second_name_is_a_finding(tmp_path):
    member, second = zipfile.ZipInfo("notes.txt"), b"start.pth"
    member.extra = (
        struct.pack("<HHBI", 0x7075, 5 + len(second), 1, zlib.crc32(b"notes.txt")) + second
    )
    assert take(zip_of(tmp_path / "a", {member: "x"})).findings == [("ambiguous-archive", None)]


def test_a_zip_link_whose_target_is_code_is_examined_as_code(tmp_path):
    taken = take(zip_of(tmp_path / "a", {"print(3)": "", zip_link("env.py"): "print(3)"}))
    assert taken.contents["env.py"] == b"print(3)"
    assert taken.findings == [("ambiguous-archive", "env.py")]


def test_a_tar_that_is_also_a_pickle_is_a_finding(tmp_path):
    taken = take(tar_of(tmp_path / "a.pkl", {"cbuiltins\nprint\n(tR.": ""}, "w"))
    assert [rule for rule, _ in taken.findings] == ["ambiguous-archive"]


def test_members_after_the_end_of_a_tar_are_refused(tmp_path):
    (tmp_path / "b").write_bytes(tar_of(tmp_path / "a", MAZE, "w").read_bytes() * 2)
    with pytest.raises(TargetError, match="more data after its end"):
        take(tmp_path / "b")


@pytest.mark.parametrize(
    ("kind", "size", "content"),
    [
        (b"x", 2**32, b""),
        (b"L", 2**32, b""),
        (b"x", 2**20, b"1" * 2**20),
        (b"x", 2**20, b"2 " * 2**19),
    ],
    ids=["huge", "long-name", "digits", "tiny-records"],
)
def test_hostile_tar_headers_are_refused(tmp_path, kind, size, content):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, size
    (tmp_path / "a").write_bytes(header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(1024))
    with pytest.raises(TargetError, match="header"):
        take(tmp_path / "a")


@pytest.mark.parametrize("name", ["a/" * 200 + "env.py", "a" * 300])
def test_an_endless_path_is_refused(tmp_path, name):
    with pytest.raises(TargetError, match="too long"):
        take(zip_of(tmp_path / "a", {name: ""}))


def test_a_name_that_is_not_utf8_fits_in_a_report(tmp_path):
    archive = tar_of(tmp_path / "a", {"caf\udce9.py": "", "out\udce9": link("/caf\udce9")})
    taken = take(archive)
    assert list(taken.contents) == ["caf%E9.py"]
    assert msgspec.json.encode([taken.subject, taken.project, taken.findings])


def _samples(folder):
    return {
        "maze.zip": zip_of(io.BytesIO(), MAZE).getvalue(),
        "maze.whl": zip_of(io.BytesIO(), MAZE, zipfile.ZIP_LZMA).getvalue(),
        "maze.tar": tar_of(folder / "plain", MAZE, "w").read_bytes()[: 6 * 512 + 511],
        "maze.tar.gz": tar_of(folder / "gzip", MAZE).read_bytes(),
        "maze.tar.bz2": tar_of(folder / "bzip2", MAZE, "w:bz2").read_bytes(),
        "maze.tar.xz": tar_of(folder / "xz", MAZE, "w:xz").read_bytes(),
        "maze.tar.zst": zstd(tar_of(folder / "zstd", MAZE, "w").read_bytes(), checksum=True),
    }


def test_a_truncated_archive_is_an_error(tmp_path):
    for name, data in _samples(tmp_path).items():
        for size in {*range(1, len(data), 61), *range(512, len(data), 512), len(data) - 1}:
            (tmp_path / name).write_bytes(data[:size])
            with pytest.raises(TargetError):
                take(tmp_path / name)


def test_damage_anywhere_is_an_error_or_leaves_the_content_alone(tmp_path):
    samples = _samples(tmp_path)
    del samples["maze.tar"]  # A plain tar has no checksum of its content.

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(
        st.sampled_from(sorted(samples)), st.integers(0, 1000), st.binary(min_size=1, max_size=4)
    )
    def check(name, position, damage):
        data = bytearray(samples[name])
        position %= len(data)
        data[position : position + len(damage)] = damage
        (tmp_path / name).write_bytes(data)
        try:
            taken = take(tmp_path / name)
        except TargetError:
            return
        assert taken.contents == as_bytes(MAZE) or taken.findings or taken.gaps

    check()
