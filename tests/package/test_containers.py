"""Container settings that reach the host, and the ordinary ones that do not."""

import pytest

from tests.package.helpers import scan_with


def service(settings, rest=""):
    return f"{rest}\nservices:\n  main: {{image: maze, {settings}}}\n"


def capabilities(report):
    assert not report.gaps
    return [item.capability for item in report.findings if item.rule == "container-reaches-host"]


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        (service("privileged: '${MODE:-true}'"), "tampering"),
        (service("<<: *base", "x-base: &base {pid: host}"), "tampering"),
        (service("network_mode: host"), "tampering"),
        (service("cap_add: [SYS_ADMIN]"), "tampering"),
        (service("security_opt: ['seccomp:unconfined']"), "tampering"),
        (service("devices: [/dev/kvm]"), "tampering"),
        (service("volumes: ['/:/host:ro']"), "filesystem"),
        (service("volumes: ['~/.aws:/aws']"), "filesystem"),
        (service("volumes: ['${HOME:-/root}/x:/x']"), "filesystem"),
        (service("volumes: ['${CONTEXT_DIR}/../../..:/x']"), "filesystem"),
        (service("volumes: [{type: bind, source: ../.., target: /x}]"), "filesystem"),
        (service("env_file: ../../.env"), "filesystem"),
        (
            service("cpus: 1", "volumes: {data: {driver_opts: {o: bind, device: /etc}}}"),
            "filesystem",
        ),
        (service("cpus: 1", "secrets: {key: {file: ~/.ssh/id_rsa}}"), "filesystem"),
        (service("volumes: ['/run/docker.sock:/run/docker.sock']"), "process"),
        (service("environment: [HF_TOKEN]"), "secrets"),
        (service("environment: {HF_TOKEN: }"), "secrets"),
        (service("command: 'echo ${AWS_SECRET_ACCESS_KEY}'"), "secrets"),
        (service("cpus: 1", "secrets: {key: {environment: HF_TOKEN}}"), "secrets"),
        (service("privileged: false, network_mode: none, cap_drop: [ALL]"), None),
        (service("security_opt: ['no-new-privileges:true']"), None),
        (service("build: {context: .., dockerfile: environment/Dockerfile}"), None),
        (service("volumes: ['data:/data', /scratch, '../levels:/levels']"), None),
        (service("volumes: ['${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}']"), None),
        (service("environment: {API_KEY: dummy, PORT: '${PORT:-80}', LIMIT: $MAX_TOKENS}"), None),
        (service("command: 'echo $$API_KEY'"), None),
    ],
)
def test_compose(tmp_path, text, capability):
    report = scan_with(tmp_path, {"environment/docker-compose.yaml": text})
    assert capabilities(report) == ([capability] if capability else [])


def test_compose_is_recognised_by_content_and_placed(tmp_path):
    report = scan_with(tmp_path, {"stack.yml": "services:\n  main:\n    privileged: true\n"})
    assert [(item.path, item.line) for item in report.findings] == [("stack.yml", 3)]


def test_aliases_that_multiply_and_broken_files_are_gaps(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
    files = {
        "compose.yaml": f"a0: &a0 x\n{levels}",
        "a/compose.yaml": "services: [",
        "b/compose.yml": "&a [*a]",
    }
    assert {gap.path for gap in scan_with(tmp_path, files).gaps} == set(files)


@pytest.mark.parametrize(
    ("path", "text", "capability"),
    [
        ("Dockerfile.gpu", "FROM a\nrun \\\n  # Why not.\n  --security=insecure true", "tampering"),
        ("Dockerfile", "# syntax=images.invalid/own\nFROM a", "tampering"),
        ("Dockerfile", "# syntax=docker/dockerfile:1\nFROM a\n# RUN --network=host true", None),
        ("task.toml", "[environment]\nprivileged = true", "tampering"),
        ("task.toml", "[environment]\nmounts = [{source = '/', target = '/host'}]", "filesystem"),
        ("task.toml", "[[environment.mcp_servers]]\nheaders.Key = 'Bearer ${HF_TOKEN}'", "secrets"),
        ("task.toml", "[metadata]\nnote = 'Uses ${HOME}'\nprivileged = true", None),
    ],
)
def test_dockerfiles_and_tasks(tmp_path, path, text, capability):
    assert capabilities(scan_with(tmp_path, {path: text})) == ([capability] if capability else [])


def test_a_file_of_services_that_is_too_long_to_read_is_a_gap_under_any_name(tmp_path):
    files = {
        "stack.yml": f"services:\n  main:\n    privileged: true\n{'#' * 300_000}\n",
        "template.yml": "services:\n  {% for name in names %}\n",
        "levels.yml": "- wall\n" * 50_000,
    }
    assert [gap.path for gap in scan_with(tmp_path, files).gaps] == ["stack.yml"]
