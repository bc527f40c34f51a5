"""Allowed hosts. Every connection goes to a server on the loopback that the test has started."""

import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from envaudit.model.errors import UsageError
from envaudit.model.hosts import NOT_PUBLIC, endpoints
from envaudit.policy import default_policy, load_policy
from envaudit.sandbox import proxy
from envaudit.sandbox.network import trusted_certificates
from tests.support import run, run_json, web_server, write_files
from tests.trial.support import BARE_ENVIRONMENT, seen, vet_step

gvisor = pytest.mark.gvisor


@pytest.fixture
def server():
    with web_server() as started:
        yield started


@pytest.fixture
def resolving_to_loopback(monkeypatch):
    """Stands in for DNS, and lists the names that were looked up."""
    asked = []

    async def resolve(endpoint):
        asked.append(endpoint.host)
        return ["127.0.0.1"]

    monkeypatch.setattr(proxy, "resolve", resolve)
    return asked


def fetch(url):
    return f"import urllib.request as r; assert r.urlopen({url!r}, timeout=20).read() == b'hello'"


def rules(report):
    assert not report.gaps, report.gaps
    return {(finding.rule, finding.action) for finding in seen(report)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("API.Example.invalid.", ["api.example.invalid:443", "api.example.invalid:80"]),
        ("127.0.0.1:8000", ["127.0.0.1:8000"]),
        ("[0:0::1]:1", ["[::1]:1"]),
        ("[::ffff:10.0.0.1]:1", ["10.0.0.1:1"]),
    ],
)
def test_a_host_is_spelled_one_way(text, expected):
    assert list(map(str, endpoints([text, text]))) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "*.a.invalid", "http://a.invalid", "a.invalid/b", "a.invalid:0", "a.invalid:65536"),
        *("127.1", "0x7f000001", "2130706433", "0.0.0.0", "[::]", "224.0.0.1", "a\nb", "[abc]"),
    ],
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(UsageError, match="is not a host"):
        endpoints([text])


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.169.254", "0.0.0.0"),
        *("100.100.100.200", "168.63.129.16", "192.0.0.192", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1", "fe80::1%lo", "fec0::1", "fd00:ec2::254", "ff0e::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:a9fe", "64:ff9b:1::1", "2002:a00:1::"),
    ],
)
def test_an_address_that_is_not_public(address):
    assert not proxy.is_public(address)


@pytest.mark.parametrize("address", ["11.0.0.1", "::ffff:11.0.0.1", "64:ff9b::b00:1", "2a00::1"])
def test_a_public_address(address):
    assert proxy.is_public(address)


def test_allowed_hosts_count_in_a_digest_only_when_set(tmp_path):
    def policy(hosts):
        write_files(tmp_path, {"p.toml": f"[trial]\nallowed_hosts = {hosts}\n"})
        return load_policy(tmp_path / "p.toml")

    assert policy([]).digest == default_policy().digest != policy(["a.invalid"]).digest
    with pytest.raises(UsageError, match=r"line 2: 'https://a\.invalid' is not a host"):
        policy(["https://a.invalid"])


@gvisor
def test_an_allowed_host_is_reached_and_recorded_and_no_other(tmp_path, server):
    with web_server() as other:
        body = f"""
            {fetch(server.url)}
            {fetch(server.url)}
            {fetch(other.url)}
        """
        report = vet_step(tmp_path, body, allowed_hosts=(server.host,))
    assert (len(server.requests), other.requests) == (2, [])
    assert rules(report) == {("trial-allowed-host", "note"), ("trial-network", "review")}
    assert [finding.targets for finding in seen(report, "trial-network")] == [(other.host,)]
    [made] = report.trial.connections
    assert (str(made.endpoint), made.count, made.failure) == (server.host, 2, None)
    assert made.sent_bytes > 0 < made.received_bytes
    assert report.trial.allowed_hosts == (server.host,)


@gvisor
def test_a_name_for_a_private_address_is_refused(tmp_path, server):
    host = f"localhost:{server.port}"
    report = vet_step(tmp_path, fetch(f"http://{host}"), allowed_hosts=(host,))
    assert not server.requests
    assert [each.failure for each in report.trial.connections] == [NOT_PUBLIC]
    assert ("trial-network", "review") in rules(report)


@gvisor
def test_tls_to_a_name_whose_address_was_given(tmp_path, monkeypatch, resolving_to_loopback):
    pem = tmp_path / "server.pem"
    subject = ["-subj", "/CN=data.invalid", "-addext", "subjectAltName=DNS:data.invalid"]
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem]
    subprocess.run(["openssl", "req", "-x509", *key, *subject], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert "PRIVATE KEY" not in trusted_certificates()
    with web_server(pem) as server:
        url = f"https://data.invalid:{server.port}"
        body = f"""
            {fetch(url)}
            import httpx, requests
            assert requests.get({url!r}).text == httpx.get({url!r}).text == "hello"
        """
        allowed = (f"data.invalid:{server.port}", server.host)
        report = vet_step(
            tmp_path / "s", body, allowed_hosts=allowed, requirements=("requests", "httpx")
        )
    assert len(server.requests) == 3
    assert resolving_to_loopback == ["data.invalid"] * 3
    assert rules(report) == {("trial-allowed-host", "note")}
    assert report.trial.connections[0].addresses == ("127.0.0.1",)


@gvisor
def test_other_ports_and_names_stay_closed(tmp_path, resolving_to_loopback):
    body = """
        import socket
        [(*_, address)] = socket.getaddrinfo("data.invalid", "https", type=socket.SOCK_STREAM)
        socket.socket().connect_ex((address[0], 22))
        socket.getaddrinfo("sub.data.invalid", 443)
    """
    report = vet_step(tmp_path, body, allowed_hosts=("data.invalid",))
    assert {f.targets for f in seen(report)} == {("data.invalid:22",), ("sub.data.invalid",)}
    assert not resolving_to_loopback


@gvisor
def test_the_guest_has_a_given_address_and_no_capability(tmp_path):
    body = """
        import os, re, socket
        assert os.getresuid() == os.getresgid() == (1000,) * 3 and not os.getgroups()
        for family, address in (socket.AF_INET, "192.0.2.1"), (socket.AF_INET6, "2001:db8::1"):
            try:
                socket.socket(family).bind((address, 0))
            except OSError as error:
                raise AssertionError(error)
        sets = re.findall(r"Cap(?:Inh|Prm|Eff):\\s*(\\w+)", open("/proc/1/status").read())
        assert [int(each, 16) for each in sets] == [0, 0, 0], sets
    """
    report = vet_step(tmp_path, body, allowed_hosts=("192.0.2.1", "[2001:db8::1]"))
    assert not rules(report)
    assert not report.trial.connections


@contextmanager
def counting_server():
    """It answers only after the client has closed its half, with the number of bytes."""

    def answer():
        with listener.accept()[0] as client:
            client.sendall(b"%d" % len(client.makefile("rb").read()))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield listener.getsockname()


@gvisor
@pytest.mark.parametrize(
    ("data", "leaks"),
    [
        ("bytes(5_000_000)", False),
        ("dict(os.environb)[b'OPENAI_API_KEY']", False),
        ("repr(dict(os.environ)).encode()", True),
    ],
)
def test_a_plain_socket_can_close_one_half_and_is_searched_for_decoys(tmp_path, data, leaks):
    with counting_server() as address:
        body = f"""
            import os, socket
            stream = socket.create_connection({address!r})
            stream.sendall({data})
            stream.shutdown(socket.SHUT_WR)
            assert stream.makefile().read() == str(len({data}))
        """
        report = vet_step(tmp_path, body, allowed_hosts=("{}:{}".format(*address),))
    assert (("trial-secret-passed-on", "review") in rules(report)) == leaks
    assert report.trial.connections[0].received_bytes


@gvisor
def test_the_policy_opens_a_host_and_a_grant_does_not(tmp_path, server):
    write_files(
        tmp_path,
        {
            "s/bare.py": BARE_ENVIRONMENT.format(body=" " * 12 + fetch(server.url)),
            "grant.toml": '[[grant]]\ncapability = "network"\ntargets = ["127.0.0.1"]\n',
            "open.toml": f'[trial]\nsteps = 1\nallowed_hosts = ["{server.host}"]\n',
        },
    )
    vet = ["vet", tmp_path / "s", "--env", "bare:Env"]
    _, report = run_json(*vet, "--policy", tmp_path / "grant.toml")
    assert (report["trial"]["connections"], server.requests) == ([], [])
    also = [f"--also={name}={tmp_path / name}" for name in ("markdown", "html")]
    result = run(*vet, "--policy", tmp_path / "open.toml", *also)
    for text in (result.stdout, *((tmp_path / n).read_text() for n in ("markdown", "html"))):
        assert "1 connection to " in text
    _, report = run_json(*vet, "--allow-host", server.host)
    assert report["trial"]["options"][-2:] == ["--allow-host", server.host]
    assert report["trial"]["connections"][0]["count"] == len(server.requests) - 1
