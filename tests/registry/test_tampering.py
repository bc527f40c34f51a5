"""What someone can try who can write to the store but has no key."""

import hashlib
import os
import shutil

import pytest

from envaudit.registry.errors import Refusal
from tests.registry.support import DOUBTFUL, HOSTILE, edit_payload, statement_of

TO_REVIEW = {"rejection": "review", '"rejected"': '"review"', '"reject"': '"review"'}


def recorded(site, name, *text):
    target = site.submit(name, *text)
    digest = site.record(target).decision.submission.sha256
    return target, digest, site.store / "subjects" / digest[:2] / digest


@pytest.fixture
def revoked(site):
    target, digest, folder = recorded(site, "env.py")
    site.registry().revoke(digest, reason="It leaks.", reviewer=None)
    return target, folder


@pytest.mark.parametrize("edit", ["payload", "payload and key id", "report", "deleted"])
def test_editing_a_reject_does_not_unlock_approve(site, edit):
    target, _, folder = recorded(site, "env.py", HOSTILE)
    report = folder / "000001" / "report.json"
    report.write_text(report.read_text().replace('"reject"', '"review"'))
    if edit == "deleted":
        shutil.rmtree(folder)
    elif edit != "report":
        edit_payload(folder / "000001", TO_REVIEW, key_id="other" if "key" in edit else None)
    result = site.signed("approve", target, "--reviewer=reviewer", "--reason=Fine.")
    assert result.returncode == 1, result.stderr
    assert not site.verify(target)


def test_an_approval_cannot_be_moved_to_other_bytes(site):
    *_, honest = recorded(site, "honest.py")
    target, _, folder = recorded(site, "env.py", HOSTILE)
    shutil.copytree(honest, folder, dirs_exist_ok=True)
    assert "about other bytes" in site.verify(target).message
    assert site.gate(target)[0] == 4


def test_a_swapped_report_is_neither_shown_nor_approved(site):
    *_, honest = recorded(site, "honest.py")
    target, digest, folder = recorded(site, "env.py", DOUBTFUL)
    shutil.copy(honest / "000001/report.json", folder / "000001")
    shown = site.reading("history", digest, "--report")
    assert (shown.returncode, shown.stdout) == (4, "")
    assert "not the report that was signed" in shown.stderr
    with pytest.raises(Refusal, match="not the report that was signed"):
        site.registry().approve(digest, reviewer="reviewer", reason="Fine.")
    assert not site.record(target).earlier


def swap(folder):
    (folder / "000001").rename(folder / "held")
    (folder / "000002").rename(folder / "000001")
    (folder / "held").rename(folder / "000002")


def as_pipe(folder):
    (folder / "000002/attestation.json").unlink()
    os.mkfifo(folder / "000002/attestation.json")


ATTEMPTS = {
    "replay": lambda folder: shutil.copytree(folder / "000001", folder / "000003"),
    "overwrite": lambda f: shutil.copytree(f / "000001", f / "000002", dirs_exist_ok=True),
    "swap": swap,
    "rename": lambda folder: (folder / "000002").rename(folder / "000002.old"),
    "renumber": lambda folder: (folder / "000002").rename(folder / "000009"),
    "empty": lambda folder: (folder / "000002/attestation.json").write_text(""),
    "delete-file": lambda folder: (folder / "000002/attestation.json").unlink(),
    "nested": lambda folder: (folder / "000002/attestation.json").write_text("[" * 100_000),
    "key-id": lambda folder: edit_payload(folder / "000002", {}, key_id="other"),
    "pipe": as_pipe,
}


@pytest.mark.parametrize("attempt", ATTEMPTS.values(), ids=ATTEMPTS)
def test_damaging_a_revocation_does_not_restore_the_approval(site, revoked, attempt):
    target, folder = revoked
    attempt(folder)
    assert site.verify(target).cause in ("tampered", "revoked")
    try:
        status = site.record(target, again=True).decision.status
    except Refusal as refusal:
        status = refusal.cause
    assert status in ("tampered", "revoked")


def test_deleting_a_whole_revocation_is_caught_only_by_the_revocation_list(site):
    target, _, folder = recorded(site, "env.py")
    listed = site.folder / "revocations.jsonl"
    for _ in range(2):
        result = site.signed("revoke", target, "--reason=It leaks.", "--revocation-list", listed)
        assert result.returncode == 0
    assert len(listed.read_text().splitlines()) == 1
    shutil.rmtree(folder / "000002")
    assert site.verify(target), "the limit that docs/registry.md states"
    assert site.verify(target, revocation_list=listed).cause == "revoked"
    assert site.gate(target, "--again", "--revocation-list", listed)[0] == 1


def test_damage_does_not_keep_bytes_from_being_revoked(site):
    target, digest, folder = recorded(site, "env.py")
    file = folder / "000001/attestation.json"
    original = file.read_bytes()
    file.write_text("damaged")
    site.registry().revoke(digest, reason="It leaks.", reviewer=None)
    file.write_bytes(original)
    assert statement_of(folder / "000002")["predicate"]["status"] == "revoked"
    assert not site.verify(target)


def twins(site, text):
    """A folder, and a file that has the same digest because it holds the folder's listing."""
    listing = f"envaudit folder 1\nf {hashlib.sha256(text.encode()).hexdigest()} env.py\0"
    return site.submit("maze/env.py", text).parent, site.submit("listing.txt", listing)


def test_a_file_that_holds_a_folders_listing_does_not_stand_for_the_folder(site):
    folder, decoy = twins(site, HOSTILE)
    digest = site.record(decoy).decision.submission.sha256
    assert (site.verify(folder).sha256, site.verify(folder).cause) == (digest, "other-bytes")
    assert site.record(folder).decision.status == "rejected"
    assert (site.verify(decoy).cause, site.verify(folder).cause) == (None, "rejected")


def test_deciding_on_such_a_file_decides_nothing_about_the_folder(site):
    folder, decoy = twins(site, DOUBTFUL)
    waiting = site.record(folder).decision
    why, listed = ("--reviewer=reviewer", "--reason=Fine."), site.folder / "list"
    assert site.signed("approve", decoy, *why).returncode == 1
    assert site.record(decoy).decision.status == "approved"
    assert site.verify(folder).cause == "in-review"
    assert waiting.reference in site.reading("queue").stdout

    unclear = site.signed("approve", waiting.submission.sha256, *why)
    assert (unclear.returncode, waiting.reference in unclear.stderr) == (2, True)
    assert site.signed("revoke", decoy, *why, "--revocation-list", listed).returncode == 0
    assert site.signed("approve", waiting.reference, *why).returncode == 0
    assert site.verify(folder, revocation_list=listed)
    assert site.verify(decoy).cause == "revoked"
    assert site.signed("revoke", folder, *why).returncode == 0
    assert site.verify(folder).cause == "revoked"


def test_a_revocation_that_names_no_kind_bars_both_as_in_0_1(site):
    folder, decoy = twins(site, DOUBTFUL)
    digest = site.record(decoy).decision.submission.sha256
    site.registry().revoke(digest, reason="It leaks.", reviewer=None, force=True)
    assert [site.verify(each).cause for each in (folder, decoy)] == ["revoked", "revoked"]
    assert site.record(folder).decision.status == "revoked"


@pytest.mark.parametrize("name", [".incoming", "subjects", "names"])
def test_a_link_does_not_lead_writes_out_of_the_store(site, name):
    site.registry()
    outside = site.folder / "outside"
    outside.mkdir()
    shutil.rmtree(site.store / name, ignore_errors=True)
    (site.store / name).symlink_to(outside)
    with pytest.raises(Refusal, match="is a link"):
        site.record(site.submit("env.py"))
    assert not list(outside.iterdir())


def test_a_listing_shows_the_rest_of_a_damaged_store(site):
    recorded(site, "waiting.py", DOUBTFUL)
    *_, folder = recorded(site, "env.py")
    (folder / "000001/attestation.json").write_text("{}")
    result = site.reading("queue")
    assert result.returncode == 4
    assert "waiting.py" in result.stdout
    assert "tampered" in result.stderr


@pytest.mark.parametrize("command", ["queue", "history"])
@pytest.mark.parametrize("damaged", ["store/store.json", "revoked.jsonl"])
def test_a_listing_gives_no_verdict_on_a_damaged_marker_or_list(site, command, damaged):
    recorded(site, "env.py")
    (site.folder / "revoked.jsonl").touch()
    (site.folder / damaged).write_text("{")
    result = site.reading(command, "--revocation-list", site.folder / "revoked.jsonl")
    assert result.returncode == 4
    assert "damaged or tampered with" in result.stderr
