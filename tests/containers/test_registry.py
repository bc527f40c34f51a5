"""Pulls from a real registry on loopback, which asks for tokens. It needs `docker-registry`."""

import base64
import json
import socket
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from tests.containers.support import Blobs, base_layer, digest, layer, task_files
from tests.support import run, run_json, write_files

pytestmark = [pytest.mark.heavy, pytest.mark.gvisor]

LOGIN = base64.b64encode(b"operator:word").decode()


class Tokens:
    """Signs the JSON web tokens that the registry trusts."""

    def __init__(self):
        self.key = rsa.generate_private_key(65537, 2048)
        name, now = x509.Name.from_rfc4514_string("CN=tokens"), datetime.now(UTC)
        day = timedelta(days=1)
        builder = x509.CertificateBuilder(
            name, name, self.key.public_key(), 1, now - day, now + day
        )
        self.certificate = builder.sign(self.key, SHA256())

    def token(self, repository, actions):
        def encoded(content):
            return base64.urlsafe_b64encode(content).rstrip(b"=")

        chain = [base64.b64encode(self.certificate.public_bytes(Encoding.DER)).decode()]
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {"iss": "tokens", "aud": "test", "exp": int(time.time()) + 600, "access": access}
        parts = ({"typ": "JWT", "alg": "RS256", "x5c": chain}, claims)
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (
            signed + b"." + encoded(self.key.sign(signed, padding.PKCS1v15(), SHA256()))
        ).decode()


@pytest.fixture
def registry(tmp_path):
    tokens = Tokens()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            repository = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")[1]
            may = repository != "private" or self.headers["Authorization"] == f"Basic {LOGIN}"
            body = json.dumps({"token": tokens.token(repository, ["pull"] * may)})
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())

    def push(repository, blobs, top):
        url = f"http://{host}/v2/{repository}"
        with requests.Session() as session:
            token = tokens.token(repository, ["pull", "push"])
            session.headers["Authorization"] = f"Bearer {token}"
            for name, content in [*blobs.items(), ("1", blobs[top["digest"]])]:
                if content.startswith(b'{"schemaVersion'):
                    kind = {"Content-Type": json.loads(content)["mediaType"]}
                    session.put(f"{url}/manifests/{name}", content, headers=kind).raise_for_status()
                else:
                    place = session.post(f"{url}/blobs/uploads/").headers["Location"]
                    session.put(place, content, params={"digest": name}).raise_for_status()

    def stored(name):
        return next((tmp_path / "storage").glob(f"**/blobs/sha256/*/{name[7:]}/data"))

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    host = f"127.0.0.1:{port}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, args=[0.05], daemon=True).start()
        realm, bundle = f"http://127.0.0.1:{service.server_port}/", str(tmp_path / "tokens.pem")
        token = {"realm": realm, "service": "test", "issuer": "tokens", "rootcertbundle": bundle}
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(tmp_path / "storage")}},
            "http": {"addr": host},
            "auth": {"token": token},
        }
        files = {
            "registry.yml": json.dumps(settings),
            "tokens.pem": tokens.certificate.public_bytes(Encoding.PEM),
            "policy.toml": f"images.allowed = ['{host}']",
        }
        command = ["docker-registry", "serve", write_files(tmp_path, files) / "registry.yml"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.05)
                yield SimpleNamespace(host=host, push=push, stored=stored, process=process)
            finally:
                process.kill()
                service.shutdown()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pushed(registry):
    blobs = Blobs()
    other = blobs.image(layer({"other": ""}), architecture="s390x")
    ours = blobs.image(base_layer(), layer({"ours": ""}))
    index = blobs.index(other, ours)
    for repository in ("team/base", "private"):
        registry.push(repository, blobs, index)
    manifest = json.loads(blobs[ours["digest"]])
    parts = {"manifest": ours, "config": manifest["config"], "layer": manifest["layers"][1]}
    return {name: part["digest"] for name, part in (parts | {"index": index}).items()}


@pytest.fixture
def vet(tmp_path, registry):
    def vet(image, how=run_json, policy=("--policy", tmp_path / "policy.toml")):
        files = task_files(check="ls /ours", base=f"{registry.host}/{image}")
        return how("vet", write_files(tmp_path / "task", files), *policy)

    return vet


def test_this_platform_is_pulled_by_tag_or_digest_and_its_layers_are_cached(registry, pushed, vet):
    for image in ("team/base:1", f"team/base:other@{pushed['index']}"):
        code, report = vet(image)
        [used] = report["trial"]["images"]
        assert (code, used["digest"], used["source"]) == (0, pushed["index"], "registry")
        registry.stored(pushed["layer"]).write_bytes(b"not asked for again")


@pytest.mark.parametrize("part", ["index", "manifest", "config", "layer"])
def test_bytes_with_a_wrong_digest_give_no_verdict(registry, pushed, vet, part):
    file = registry.stored(pushed[part])
    file.write_bytes(file.read_bytes() + b" ")
    result = vet(f"team/base@{pushed['index']}", run)
    assert result.returncode == 4
    assert "does not have that digest" in " ".join((result.stdout + result.stderr).split())


@pytest.mark.parametrize("image", ["team/base:2", f"team/base@{digest(b'')}", "private:1"])
def test_an_image_that_is_not_to_be_had_is_a_gap(pushed, vet, image):
    code, report = vet(image)
    assert (code, [gap["kind"] for gap in report["gaps"]]) == (3, ["container-only"])


def test_docker_s_login_is_used(tmp_path, monkeypatch, registry, pushed, vet):
    login = json.dumps({"auths": {registry.host: {"auth": LOGIN}}})
    monkeypatch.setenv("DOCKER_CONFIG", str(write_files(tmp_path / "d", {"config.json": login})))
    assert vet("private:1")[0] == 0


def test_a_registry_is_asked_only_if_the_policy_allows_it(registry, vet):
    registry.process.kill()
    assert vet("team/base:1", policy=())[0] == 3
    assert vet("team/base:1", run).returncode == 4
