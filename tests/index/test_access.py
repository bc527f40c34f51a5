"""Reaching a private index: logins, certificates and proxies."""

import base64
import ipaddress
import logging
import select
import socket
import socketserver
import ssl
import threading
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from envaudit.index.errors import IndexFault
from envaudit.model.limits import MIB
from tests.index.server import IndexServer, Reply

LOGIN = ("reviewer", "opensesame/@:")
IN_URL = "reviewer:opensesame%2F%40%3A"


def with_login(url, login=IN_URL):
    return url.replace("://", f"://{login}@")


def fetch(index):
    return index.fetch(*index.files("maze"), MIB).read_bytes()


def logins(server):
    return {headers["Authorization"] for headers in server.headers}


@pytest.fixture(params=["url", "variables", "netrc", "netrc default", "user and netrc"])
def logged_in(request, tmp_path, index_server, monkeypatch):
    index_server.login = LOGIN
    url = index_server.url
    if request.param == "variables":
        url = f"my-own.index={url}"
        monkeypatch.setenv("UV_INDEX_MY_OWN_INDEX_USERNAME", LOGIN[0])
        monkeypatch.setenv("UV_INDEX_MY_OWN_INDEX_PASSWORD", LOGIN[1])
    elif request.param == "url":
        url = f"own={with_login(url)}"
        monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "overruled")
    else:
        entry = "default" if "default" in request.param else "machine 127.0.0.1"
        (tmp_path / "netrc").write_text(f"{entry} login {LOGIN[0]} password {LOGIN[1]}\n")
        url = with_login(url, LOGIN[0]) if "user" in request.param else url
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)


@pytest.mark.usefixtures("logged_in")
def test_a_login_works_and_is_written_nowhere(index_server, client, cache, caplog):
    caplog.set_level(logging.DEBUG)
    wheel = index_server.add_wheel("maze", "1.0")
    index = client()
    files = index.files("maze")
    assert (fetch(index), index.metadata(*files)) == (wheel.content, wheel.metadata)
    index_server.fail("*", "reset")
    with pytest.raises(IndexFault) as fault:
        index.files("walls")
    cached = [path.read_bytes() for path in cache.glob("*/*")]
    written = f"{files} {cached} {caplog.text} {traceback.format_exception(fault.value)}"
    assert "opensesame" not in written
    assert base64.b64encode(":".join(LOGIN).encode()).decode() not in written


@pytest.mark.usefixtures("logged_in")
@pytest.mark.parametrize("by", ["link", "redirect"])
def test_a_login_goes_to_no_other_origin(index_server, client, by):
    with IndexServer() as other:
        wheel, elsewhere = index_server.add_wheel("maze", "1.0"), other.add_wheel("maze", "1.0")
        if by == "link":
            wheel.href = other.origin + elsewhere.path
        else:
            index_server.fail(
                wheel.path, Reply(302, headers={"Location": other.origin + wheel.path})
            )
        assert fetch(client()) == wheel.content
    assert logins(other) == {None}


def test_two_indexes_on_one_server_each_get_their_own_login(index_server, client, monkeypatch):
    index_server.add_wheel("maze", "1.0")
    monkeypatch.setenv("UV_INDEX", with_login(f"{index_server.origin}/simple-team", "a:a"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", with_login(index_server.url, "b:b"))
    client().files("maze")
    sent = [base64.b64decode(h["Authorization"].split()[1]) for h in index_server.headers]
    assert sent == [b"a:a", b"b:b"]


def test_credentials_in_a_link_are_used_but_not_returned(index_server, client, cache):
    with IndexServer(login=LOGIN) as other:
        wheel = other.add_wheel("maze", "1.0")
        href = f"{with_login(other.origin)}{wheel.path}?X-Amz-Signature=opensesame"
        index_server.add_wheel("maze", "1.0", href=href)
        (file,) = client().files("maze")
        assert file.url == other.origin + wheel.path
        assert client().fetch(file, MIB).read_bytes() == wheel.content  # As from a lock.
    assert not [path for path in cache.glob("*/*") if b"opensesame" in path.read_bytes()]


@pytest.mark.parametrize(
    "url",
    [
        "https://me:open/sesame@a.invalid/simple",
        "https://me:1#sesame@a.invalid/simple",
        "https://me:[sesame@a.invalid/simple",
        "me:sesame@a.invalid/simple",
        "ftp://me:sesame@a.invalid/simple",
    ],
)
def test_a_malformed_url_is_not_shown(client, monkeypatch, url):
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    with pytest.raises(IndexFault, match="UV_DEFAULT_INDEX") as fault:
        client()
    assert "sesame" not in "".join(traceback.format_exception(fault.value))


@pytest.fixture
def certificate(tmp_path):
    """A PEM file with a self-signed certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test index")])
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "certificates").mkdir()
    (path := tmp_path / "certificates/index.pem").write_bytes(signed.public_bytes(pem) + private)
    return path


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def secure(index_server, tls, monkeypatch):
    with IndexServer(tls=tls) as server:
        server.use(monkeypatch)
        server.add_wheel("maze", "1.0")
        yield server


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SSL_CERT_FILE", "{file}"),
        ("REQUESTS_CA_BUNDLE", "{file}"),
        ("PIP_CERT", "{file}"),
        ("SSL_CERT_DIR", "{file.parent}/absent:{file.parent}"),
        ("UV_INSECURE_HOST", "a.invalid 127.0.0.1"),
        ("UV_INSECURE_HOST", "{origin}"),
    ],
)
def test_a_private_authority(secure, certificate, client, monkeypatch, variable, value):
    monkeypatch.setenv("UV_INSECURE_HOST", "a.invalid 127.0.0.1:1")
    with pytest.raises(IndexFault, match=r"certificate .* was not accepted"):
        fetch(client())
    monkeypatch.setenv(variable, value.format(file=certificate, origin=secure.origin))
    assert fetch(client())


@pytest.mark.parametrize("variable", ["UV_SYSTEM_CERTS", "UV_NATIVE_TLS"])
def test_the_systems_authorities(secure, certificate, client, monkeypatch, variable):
    def system_store(context):
        context.load_verify_locations(certificate)

    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", system_store)
    with pytest.raises(IndexFault):
        fetch(client())
    monkeypatch.setenv(variable, "true")
    assert fetch(client())


def test_a_client_certificate(secure, tls, certificate, client, monkeypatch):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with pytest.raises(IndexFault):
        fetch(client())
    monkeypatch.setenv("SSL_CLIENT_CERT", str(certificate))
    assert fetch(client())


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP CONNECT and SOCKS 5 proxy that leads to one port on loopback."""

    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x05":
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\x05\x00")
            self.server.seen.append(self.rfile.read(10))
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.server.seen.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.server.port)) as far:
            other = {far: self.connection, self.connection: far}
            while ready := select.select(list(other), [], [], 10)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                other[ready[0]].sendall(data)


@pytest.mark.parametrize(("variable", "scheme"), [("HTTPS_PROXY", "http"), ("ALL_PROXY", "socks5")])
def test_a_tunnel(secure, certificate, client, monkeypatch, variable, scheme):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads, proxy.seen, proxy.port = True, [], int(secure.origin.split(":")[2])
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("UV_DEFAULT_INDEX", with_login(secure.url))
        monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        try:
            client().files("maze")
            assert not proxy.seen
            monkeypatch.delenv("no_proxy")
            assert fetch(client())
        finally:
            proxy.shutdown()
    (greeting,) = proxy.seen
    assert b"Authorization" not in greeting


def test_a_plain_proxy_with_a_login(index_server, client, monkeypatch):
    wheel = index_server.add_wheel("maze", "1.0")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://index.invalid/simple")
    monkeypatch.setenv("http_proxy", with_login(index_server.origin, "a:b"))
    assert fetch(client()) == wheel.content
    sent = {(h["Host"], h["Proxy-Authorization"], h["Authorization"]) for h in index_server.headers}
    assert sent == {("index.invalid", "Basic YTpi", None)}
