"""Files that people really save, and files that are no pickles at all."""

import collections
import csv
import datetime
import gzip
import io
import json
import pickle
import random
import tarfile
import zipfile
import zoneinfo

import numpy
import pytest

from fixtures.pickles.hostile import echo, joblib_dump, tarred, written_by, zipped
from tests.support import FIXTURES, scan, write_files

PICKLES = FIXTURES / "pickles"
with (PICKLES / "labelled.tsv").open() as table:
    LABELLED = {row["file"]: row["verdict"] for row in csv.DictReader(table, delimiter="\t")}


@pytest.mark.parametrize(("name", "verdict"), LABELLED.items())
def test_labelled_file(name, verdict):
    report = scan(PICKLES / "labelled" / name)
    assert report.verdict == verdict
    assert not report.gaps


@pytest.mark.parametrize("archive", sorted((PICKLES / "ordinary").iterdir()), ids=lambda a: a.name)
def test_what_the_usual_save_calls_write_is_approved(archive):
    report = scan(archive)
    assert [f.message for f in report.findings if f.rule != "pickle-data"] == []
    assert report.gaps == ()
    with tarfile.open(archive) as tar:
        pickled = {n for n in tar.getnames() if n.endswith((".pkl", ".joblib", ".pt", ".zip"))}
    assert pickled <= {finding.path for finding in report.findings}


@pytest.mark.parametrize(("hidden", "verdict"), [(b"", "approve"), (b"cother\nDict\n)R", "review")])
def test_a_zip_that_reads_as_a_pickle_from_the_middle_of_a_name(tmp_path, hidden, verdict):
    """Weights can spell a string that ends inside `ccollections`, whose rest imports `tions`."""

    def saved(length):
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as archive:
            weights = b"\0\n" + hidden + pickle.SHORT_BINBYTES + bytes([length])
            archive.writestr(zipfile.ZipInfo("weights"), weights)
            archive.writestr(zipfile.ZipInfo("a.pkl"), pickle.dumps(collections.OrderedDict(), 2))
        return out.getvalue()

    start = saved(0).index(pickle.SHORT_BINBYTES + b"\0PK") + 2
    write_files(tmp_path, {"model.pt": saved(saved(0).index(b"ctions") - start)})
    assert scan(tmp_path).verdict == verdict


def test_a_python_2_pickle_of_numpy_data_is_approved(tmp_path):
    data = (
        b"cnumpy.core.multiarray\n_reconstruct\np1\n(cnumpy\nndarray\np2\n(I0\ntS'b'\ntRp3\n"
        b"(I1\n(L1L\ntcnumpy\ndtype\np4\n(S'u1'\nI0\nI1\ntRp5\nI00\nS'\\xff'\ntb."
        b"c__builtin__\nxrange\n(I0\nI3\nI1\ntR.ccopy_reg\n_reconstructor\n"
        b"(cargparse\nNamespace\nc__builtin__\nobject\nNtR."
    )
    report = scan(write_files(tmp_path, {"old.pkl": data}))
    assert (report.verdict, [f.rule for f in report.findings]) == ("approve", ["pickle-data"])


def test_pickles_of_different_shapes_in_a_row_are_approved(tmp_path):
    """Read with one memo, as an `Unpickler` would, these are nonsense. That is no finding."""
    rng = random.Random(0)
    moment = datetime.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC"))
    parts = [numpy.ones(2), numpy.float32(1), numpy.array([None]), moment, moment.date(), "numpy"]
    parts += [collections.deque(), collections.Counter(), {"dtype": 1, "date": 2}, numpy.int8]
    files = {}
    for n in range(100):
        values = [rng.sample(parts, rng.randrange(1, 8)) for _ in range(3)]
        files[f"{n}.pkl"] = b"".join(pickle.dumps(value, 4 + n % 2) for value in values)
        ragged = [values[0], numpy.array([{"all": values[1]}]), numpy.ones(2)]
        files[f"{n}.joblib"] = written_by(joblib_dump, ragged)
    report = scan(write_files(tmp_path, files))
    assert [f.message for f in report.findings if f.rule != "pickle-data"] == []
    assert not report.gaps


def test_other_data_is_not_taken_for_a_pickle(tmp_path):
    rng = random.Random(0)
    texts = ["N.", "cat\ndog\nRabbit\n", "config:\n  size: 3\n", "I1\n.\n", "(a)\n(b).\n", "x^2"]
    texts += ["Version 1\nInstall\nFirst\nLicense\n.", "80,1\n81,2\n", "BZh is bzip2", "]}", " "]
    texts += ["import it\nand see\n", "PK is a key\n", json.dumps({"serialized": "gAQu"})]
    files = {f"text{n}.txt": text for n, text in enumerate(texts)}
    # Every first byte, and the two that start a pickle, before noise and before flat grey.
    starts = [bytes([n]) for n in range(256)] + [b"\x80\x02", b"\x80\x04", b"\x5d\0\0"]
    files |= {f"noise{n}.bin": start + rng.randbytes(2000) for n, start in enumerate(starts)}
    files |= {f"grey{n}.bin": start * 3000 for n, start in enumerate(starts)}
    files["table.csv.gz"] = gzip.compress(b"count,name\n1,a\n")
    files["._state.pkl"] = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        " + bytes(64)
    report = scan(write_files(tmp_path, files))
    assert [f.message for f in report.findings if f.origin == "pickle"] == []
    assert [gap.reason for gap in report.gaps] == []


def test_the_bytes_of_a_plain_array_are_not_opcodes(tmp_path):
    array = numpy.frombuffer(echo(), "u1")
    report = scan(write_files(tmp_path, {"a.npy": written_by(numpy.save, array)}))
    assert (report.verdict, report.findings) == ("approve", ())


def test_an_archives_own_headers_are_not_taken_for_a_pickle(tmp_path):
    """`P` and `V` are opcodes that read to the next newline, which lies inside a member."""
    member = written_by(numpy.save, numpy.array([{"a": 1}]))
    files = {
        "a.npz": zipped({"a.npy": member}, zipfile.ZIP_STORED),
        "b.tar": tarred({"Values.npy": member}),
        "c.tar.gz": gzip.compress(tarred({"a.npz": zipped({"a.npy": member})}), 0),
    }
    report = scan(write_files(tmp_path, files))
    assert (report.verdict, len(report.findings)) == ("approve", 3)


def test_frames_that_compress_well_are_within_the_limits(tmp_path):
    frames = [bytes([n % 256]) * 30_000 for n in range(1500)]
    file = io.BytesIO()
    with gzip.open(file, "wb", 1) as compressed:
        pickle.dump(frames, compressed)
    assert scan(write_files(tmp_path, {"frames.pkl.gz": file.getvalue()})).verdict == "approve"
