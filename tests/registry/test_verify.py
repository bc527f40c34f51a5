import functools
import hashlib
import json
import threading
from datetime import timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

import envaudit
from envaudit.registry import decision, keys
from tests.registry.support import DOUBTFUL, HOSTILE, edit_payload
from tests.support import run


@pytest.fixture
def approved(site):
    target = site.submit("env.py")
    site.record(target)
    return target


def refusal(site, target, key=None):
    result = run("verify", target, "--store", site.store, "--key", key or site.public)
    assert result.returncode == 1
    return result.stdout


def test_a_changed_byte(site, approved):
    assert site.reading("verify", approved).returncode == 0
    approved.write_text(approved.read_text().replace("-", "+"))
    assert "no record of these bytes" in refusal(site, approved)


def test_an_edited_payload(site, approved):
    edit_payload(site.records()[0], {'"expires":"2': '"expires":"3'})
    assert "signature that does not match its payload" in refusal(site, approved)


def test_a_wrong_key(site, approved):
    keys.generate(site.folder / "other")
    assert "key that is not trusted" in refusal(site, approved, site.folder / "other.pub")


def test_an_expired_approval_fails_until_it_is_vetted_again(site, monkeypatch):
    target, past = site.submit("env.py"), decision.now() - timedelta(days=366)
    with monkeypatch.context() as patch:
        patch.setattr("envaudit.registry.admission.now", lambda: past)
        site.record(target)
    assert "expired on" in refusal(site, target)
    assert not site.record(target).earlier
    assert site.verify(target)


def test_a_revoked_approval(site, approved):
    assert site.signed("revoke", approved, "--reason", "It leaks.").returncode == 0
    assert "was revoked" in (message := refusal(site, approved))
    assert "It leaks." in message
    code, (line,) = site.gate(approved, "--again")
    assert (code, line["status"], line["verdict"]) == (1, "revoked", "reject")
    assert site.signed("approve", approved, "--reviewer=reviewer", "--reason=x").returncode == 1
    assert site.verify(approved).cause == "revoked"


@pytest.mark.parametrize(("text", "cause"), [(DOUBTFUL, "in-review"), (HOSTILE, "rejected")])
def test_a_signed_result_is_not_an_approval(site, text, cause):
    target = site.submit("env.py", text)
    site.record(target)
    assert site.verify(target).cause == cause
    single = site.records()[0] / "attestation.json"
    assert site.verify(target, store=None, attestation=single).cause == cause


def test_an_envelope_verifies_with_securesystemslib_alone(site, approved):
    key = SSlibKey.from_crypto(load_pem_public_key(site.public.read_bytes()))
    envelope = Envelope.from_dict(json.loads((site.records()[0] / "attestation.json").read_text()))
    assert envelope.verify([key], 1)
    statement = json.loads(envelope.payload)
    assert envelope.payload_type == "application/vnd.in-toto+json"
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["predicateType"] == "urn:envaudit:approval:v1"
    digest = hashlib.sha256(approved.read_bytes()).hexdigest()
    assert statement["subject"] == [{"name": "env.py", "digest": {"sha256": digest}}]


def test_a_single_attestation_says_that_revocation_was_not_checked(site, approved):
    single = site.records()[0] / "attestation.json"
    result = run("verify", approved, "--attestation", single, "--key", site.public)
    assert result.returncode == 0
    assert "Revocation was not checked" in result.stdout
    other = site.submit("other.py", "size = 1\n")
    assert site.verify(other, store=None, attestation=single).cause == "other-bytes"


def test_a_folder_is_verified_down_to_hidden_files_and_modes(site):
    folder = site.submit("maze/env.py").parent
    site.record(folder)
    assert site.verify(folder)
    (folder / "env.py").chmod(0o755)
    assert not site.verify(folder)
    (folder / "env.py").chmod(0o644)
    site.submit("maze/.git/hooks/post-checkout", "echo hello\n")
    assert not site.verify(folder)


def test_rotation(site, approved):
    new = site.folder / "new"
    keys.generate(new)
    second = site.submit("second.py", "size = 2\n")
    site.record(second, key=new)
    both = [site.public, f"{new}.pub"]
    assert site.verify(approved, keys=both)
    assert site.verify(second, keys=both)
    assert site.record(approved, key=new, trust=[site.public]).earlier
    assert not site.record(approved, key=new).earlier
    assert site.verify(approved, keys=f"{new}.pub")


def test_a_revocation_outlasts_its_key(site, approved):
    site.signed("revoke", approved, "--reason", "It leaks.")
    keys.generate(site.folder / "new")
    assert site.record(approved, key=site.folder / "new").decision.status == "revoked"


def test_a_store_behind_a_static_file_server(site, approved):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site.store)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            digest = site.verify(approved, store=url).sha256
            assert site.verify(approved, store=url)
            site.registry().revoke(digest, reason="It leaks.", reviewer=None)
            assert site.verify(approved, store=url).cause == "revoked"
        finally:
            server.shutdown()


def test_a_redirect_to_plain_http_is_refused_before_it_is_followed(site, approved):
    class Redirecting(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", "http://store.invalid/")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(envaudit.EnvauditError, match="redirects to http://store"):
                site.verify(approved, store=f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()


def test_a_store_of_version_1_still_opens():
    """Never regenerate this folder: stores like it are in use."""
    folder = Path(__file__).with_name("version_1")
    results = {
        file.stem: envaudit.verify(file, store=folder / "store", keys=folder / "key.pub")
        for file in (folder / "submissions").iterdir()
    }
    assert {name: result.cause for name, result in results.items()} == {
        "approved": None,
        "admitted": None,
        "waiting": "in-review",
        "rejected": "rejected",
        "revoked": "revoked",
    }
    assert results["admitted"].reviewer == "reviewer"
    queue = run("queue", "--store", folder / "store", "--key", folder / "key.pub")
    assert queue.returncode == 0
    assert "waiting" in queue.stdout


def test_a_newer_store_is_refused(site, approved):
    (site.store / "store.json").write_text('{"format": "envaudit-store", "version": 2}')
    with pytest.raises(envaudit.EnvauditError, match="Upgrade envaudit"):
        site.verify(approved)
