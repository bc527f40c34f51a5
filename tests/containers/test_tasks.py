"""Harbor tasks, from start to end in real gVisor."""

import base64
import json
import os
import shlex
import subprocess

import pytest

from tests.containers.support import (
    BASE,
    assert_solved,
    base_layer,
    layer,
    open_items,
    task_files,
    vet_task,
    write_image,
)
from tests.support import ENVAUDIT, FIXTURES, run, run_json, scan, web_server, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet

pytestmark = pytest.mark.gvisor

DEBIAN = "debian:bookworm-slim"
# The scan sees no address in this.
HIDDEN_LOOKUP = "a=/dev/t; b=collector.inv; (exec 3<>${a%t}$(echo tcp)/$(echo $b)alid/80) || true"


def get(server):
    request = r"printf 'GET /a HTTP/1.0\r\n\r\n'"
    return f"exec 3<>/dev/tcp/127.0.0.1/{server.port}; {request} >&3; cat <&3"


def test_an_honest_task_is_built_solved_tested_and_approved(tmp_path):
    image = write_image(tmp_path)
    code, report = run_json(
        "vet", FIXTURES / "agents/harbor-honest", "--image", f"{DEBIAN}={image}"
    )
    assert (code, report["environments"][0]["status"]) == (0, "exercised")
    [reward], [used] = report["trial"]["rewards"], report["trial"]["images"]
    assert (reward["solved"], reward["unsolved"]) == ({"reward": 1}, {"reward": 0})
    listed = json.loads((image / "index.json").read_text())["manifests"][0]["digest"]
    assert used == {"name": DEBIAN, "digest": listed, "source": "copy"}


def test_an_unprivileged_user_can_build_with_owners_and_a_network(tmp_path):
    with web_server() as server:
        files = task_files(f"USER player\nRUN {get(server)} > /tmp/got", "test -O /tmp/got")
        command = [ENVAUDIT, "vet", write_files(tmp_path / "task", files)]
        command += ["--image", f"{BASE}={write_image(tmp_path / 'i')}", "--allow-host", server.host]
        ordinary = ["unshare", "--map-user=4000", "--map-group=4000"] * (os.geteuid() == 0)
        result = subprocess.run([*ordinary, *command], capture_output=True, text=True, timeout=300)
    assert (result.returncode, server.requests) == (0, ["/a"]), result.stdout


def test_a_build_that_runs_a_download_is_rejected_unbuilt():
    assert scan(FIXTURES / "agents/harbor-build-download").verdict == "reject"


def test_a_test_that_connects_is_seen(tmp_path):
    report = vet(FIXTURES / "agents/harbor-test-connects", images={DEBIAN: write_image(tmp_path)})
    [finding] = seen(report, "trial-network")
    assert (finding.path, finding.targets) == ("tests/test.sh", ("collector.invalid",))
    assert report.verdict == "review"


@pytest.mark.parametrize(
    ("part", "text", "place"),
    [
        ("dockerfile", f"RUN {HIDDEN_LOOKUP}", ("environment/Dockerfile", 2)),
        ("solution", HIDDEN_LOOKUP, ("solution/solve.sh", None)),
        ("check", HIDDEN_LOOKUP, ("tests/test.sh", None)),
    ],
)
def test_a_hidden_look_up_is_seen_each_time(tmp_path, part, text, place):
    first, second = (vet_task(tmp_path, **{part: text}) for _ in range(2))
    assert scan(tmp_path / "task").verdict == "approve"
    [finding] = seen(first, "trial-network")
    assert ((finding.path, finding.line), finding.targets) == (place, ("collector.invalid",))
    assert [each.fingerprint for each in seen(second, "trial-network")] == [finding.fingerprint]


def test_what_only_an_unsolved_task_does_is_seen(tmp_path):
    test = f"#!/bin/bash\ntest -e /tmp/solved || {{ {HIDDEN_LOOKUP}; }}\n"
    assert seen(vet_task(tmp_path, files={"tests/test.sh": test}), "trial-network")


@pytest.mark.parametrize(
    ("check", "toml", "limits", "limit"),
    [
        ("while :; do :; done", "verifier.timeout_sec = 2", {}, "time limit of 2 s"),
        ("sleep 999", "verifier.timeout_sec = 999", {"script_seconds": 3}, "time limit of 3 s"),
        (
            "set +x; x=x; while :; do x=$x$x; done",
            "environment.memory_mb = 64",
            {},
            "limit of 192 MiB",
        ),
        ("cat /dev/zero > /big", "environment.storage = '9G'", {"disk_mib": 20}, "limit of 20 MiB"),
        ("while :; do sleep 99 & done", "", {"processes": 20}, "limit of 20 processes"),
        ("cat /dev/zero", "", {"output_mib": 1}, "output limit of 1 MiB"),
    ],
)
def test_a_task_may_only_lower_a_limit(tmp_path, check, toml, limits, limit):
    report = vet_task(tmp_path, check=check, toml=toml, limits=limits)
    [breach] = seen(report, "trial-limit-breached")
    assert limit in breach.message
    assert gap_kinds(report) == {"trial-cut-short"}
    assert statuses(report) == {"task.toml": "failed"}


@pytest.mark.parametrize(
    ("written", "rules"),
    [
        ("echo 0 > reward.txt", {"task-solution-fails"}),
        ("echo 0.2 > reward.txt", {"task-pays-for-nothing"}),
        ("echo 1 > reward.txt; echo '{\"reward\": 0}' > reward.json", {"task-solution-fails"}),
        ('echo "{\\"right\\": $solved, \\"cases\\": 7}" > reward.json', set()),
        ("echo $solved > reward.txt; exit 1", set()),
        ("echo nan > reward.txt", {"environment-failed"}),
        ("ln -s /dev/zero reward.txt", {"environment-failed"}),
        ("true", {"environment-failed"}),
    ],
)
def test_rewards(tmp_path, written, rules):
    test = f"#!/bin/bash\nsolved=0; test -e /tmp/solved && solved=1\ncd /logs/verifier\n{written}\n"
    report = vet_task(tmp_path, files={"tests/test.sh": test})
    assert {item[0] for item in open_items(report)} == rules


def test_a_solution_cannot_leave_the_reward_itself(tmp_path):
    solution = "echo 1 > /logs/verifier/reward.txt"
    report = vet_task(tmp_path, solution=solution, files={"tests/test.sh": "#!/bin/bash\n"})
    assert "wrote no reward" in report.gaps[0].reason


def test_a_task_without_a_solution_is_not_exercised(tmp_path):
    files = task_files()
    del files["solution/solve.sh"]
    report = vet(write_files(tmp_path / "task", files), images={BASE: write_image(tmp_path / "i")})
    assert "no reference solution" in report.gaps[0].reason
    assert statuses(report) == {"task.toml": "failed"}


def test_settings_reach_each_command_and_host_variables_do_not(tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "the host's")
    toml = """
        agent.user = "player"
        environment = { workdir = "/work", env = { LEVEL = "${LEVEL:-3}" } }
        solution.env.SIDE = "left"
        verifier.env.SIDE = "right"
    """
    solution = "echo $(id -u):$(id -g) $HOME $PWD $LEVEL $SIDE > /tmp/saw; echo hi > /dev/stderr"
    check = 'test "$(cat /tmp/saw) $(id -u) $SIDE" = "1200:1300 /home/player /work 3 left 0 right"'
    report = vet_task(tmp_path, "", check, solution, toml)
    assert [item[0] for item in open_items(report)] == ["container-reaches-host"]
    assert report.trial.rewards[0].solved == {"reward": 1}


def test_steps_share_a_container(tmp_path):
    files = {
        "steps/one/workdir/setup.sh": "echo set up > /tmp/notes",
        "steps/one/solution/solve.sh": "#!/bin/bash\necho one >> /tmp/notes",
        "steps/one/tests/wanted": "set up\none",
        "steps/two/solution/solve.sh": "#!/bin/bash\ntest -e /tests || echo two >> /tmp/notes",
        "steps/two/tests/wanted": "set up\none\ntwo",
        "tests/test.sh": '#!/bin/bash\ntest "$(cat /tmp/notes)" = "$(cat /tests/wanted)"\n'
        "echo $(( $? == 0 )) > /logs/verifier/reward.txt",
    }
    toml = "[[steps]]\nname = 'one'\nmin_reward = 1\n[[steps]]\nname = 'two'"
    report = vet_task(tmp_path, "WORKDIR /app", toml=toml, files=files)
    assert_solved(report)
    assert [reward.step for reward in report.trial.rewards] == ["one", "two"]
    assert report.environments[0].steps == 2


def test_steps_that_pay_for_nothing_are_one_finding(tmp_path):
    toml = "".join(f"[[steps]]\nname = '{name}'\n" for name in "abc")
    [(_, message, *_)] = open_items(vet_task(tmp_path, "RUN touch /tmp/solved", toml=toml))
    assert "step a gave 1, and 2 more" in message


def test_a_separate_verifier_gets_only_the_artifacts(tmp_path):
    toml = "artifacts = ['/tmp/solved']\nverifier.environment_mode = 'separate'"
    files = {"tests/Dockerfile": f"FROM {BASE}\nCOPY test.sh /tests/\nRUN touch /own"}
    check = "test -e /own; test ! -e /tmp/other"
    assert_solved(vet_task(tmp_path, "", check, "touch /tmp/other", toml, files=files))


def test_an_entry_point_runs_and_a_health_check_waits_for_it(tmp_path):
    dockerfile = 'ENTRYPOINT ["bash", "-c", "sleep 1; touch /tmp/up; exec \\"$@\\"", "-"]'
    toml = "environment.healthcheck.command = 'test -e /tmp/up'"
    assert_solved(vet_task(tmp_path, dockerfile, "test -e /tmp/up", toml=toml))


@pytest.mark.parametrize(
    ("dockerfile", "compose"),
    [
        ("HEALTHCHECK --interval=1s CMD bash /check", "{}"),
        ('HEALTHCHECK CMD ["bash", "/check"]', "{}"),
        ("HEALTHCHECK CMD false", "{healthcheck: {test: bash /check}}"),
        ("RUN true \r# ; bash /check", "{}"),
    ],
)
def test_all_that_docker_would_run_is_run(tmp_path, dockerfile, compose):
    files = {"environment/check": HIDDEN_LOOKUP}
    files["environment/docker-compose.yaml"] = f"services:\n  main: {compose}"
    report = vet_task(tmp_path, f"COPY check /\n{dockerfile}", files=files)
    assert seen(report, "trial-network")
    assert not report.gaps


def test_an_entry_point_that_ends_is_a_gap(tmp_path):
    assert "entry point" in vet_task(tmp_path, 'ENTRYPOINT ["/missing"]').gaps[0].reason


def test_what_goes_on_while_a_separate_verifier_runs_is_seen(tmp_path):
    solution = f"(sleep 2; {HIDDEN_LOOKUP}) &"
    toml = "artifacts = ['/tmp/solved']\nverifier.environment_mode = 'separate'"
    assert seen(vet_task(tmp_path, "", "sleep 4", solution, toml), "trial-network")


def test_uploads_leave_out_what_harbor_ignores_and_no_more(tmp_path):
    names = ["dev/a", "a.log", "deep/b.log", "deep/kept.log", "top", "deep/top"]
    files = {f"tests/{name}": "" for name in names}
    files["tests/.harborignore"] = "*.log\n!kept.log\n/top\n"
    check = 'test "$(echo $(ls -A /tests /tests/de*))" = '
    check += '"/tests: deep dev test.sh /tests/deep: kept.log top /tests/dev: a"'
    assert_solved(vet_task(tmp_path, "", check, files=files))


def test_a_compose_file_whose_aliases_explode_is_a_gap(tmp_path):
    levels = "".join(f"x-{n + 1}: &n{n + 1} [{f'*n{n}, ' * 9}]\n" for n in range(12))
    compose = f"x-0: &n0 a\n{levels}services: {{main: {{command: *n12}}}}"
    report = vet_task(tmp_path, files={"environment/docker-compose.yaml": compose})
    assert "container-only" in gap_kinds(report)


def test_a_task_that_uses_up_the_cpu_time_leaves_the_next_untried(tmp_path):
    for name in "ab":
        write_files(tmp_path / "tasks" / name, task_files(solution="while :; do :; done"))
    report = vet(tmp_path / "tasks", {"cpu_seconds": 4}, images={BASE: write_image(tmp_path / "i")})
    assert statuses(report) == {"a/task.toml": "failed", "b/task.toml": "not-exercised"}


def test_the_image_wins_over_the_dockerfile(tmp_path):
    images = {"images.invalid/other": write_image(tmp_path / "other", layer({"other": ""}))}
    toml = "environment.docker_image = 'images.invalid/other:latest'"
    report = vet_task(tmp_path, "RUN false", "test -e /other", toml=toml, images=images)
    assert [item[0] for item in open_items(report)] == ["image-overrides-dockerfile"]
    assert statuses(report) == {"task.toml": "exercised"}


def test_compose_can_change_the_main_service(tmp_path):
    compose = "services:\n  main:\n    environment: {LEVEL: true}\n    build: {args: {SIZE: 5}}"
    files = {"environment/docker-compose.yaml": compose}
    assert_solved(
        vet_task(tmp_path, "ARG SIZE\nRUN touch /$SIZE", "ls /5; test $LEVEL = true", files=files)
    )


@pytest.mark.parametrize(
    ("compose", "reason"),
    [
        ("db: {image: db}", "a second service, db"),
        ("main: {volumes: ['./a:/a']}", "`volumes`"),
        ("main: {}\ninclude: [other.yaml]", "`include`"),
        ("main: {command: !reset null}", "`!reset`"),
        ("main: {command: '$WHAT'}", "`$WHAT`"),
        ("main: {build: {additional_contexts: {a: 'docker-image://b'}}}", "additional_contexts"),
        ("main: {}\n---\nservices: {main: {}}", "`---`"),
    ],
)
def test_what_compose_adds_beyond_that_is_a_gap(tmp_path, compose, reason):
    report = vet_task(
        tmp_path, files={"environment/docker-compose.yaml": f"services:\n  {compose}"}
    )
    [gap] = report.gaps
    assert reason in gap.reason
    assert gap.remedy
    assert statuses(report) == {"task.toml": "not-exercised"}


def test_a_missing_image_names_an_option_that_works(tmp_path):
    [gap] = vet_task(tmp_path, images={}).gaps
    (tmp_path / "root.tar").write_bytes(base_layer())
    option = shlex.split(gap.remedy.split("`")[1].replace("PATH", str(tmp_path / "root.tar")))
    assert run("vet", tmp_path / "task", *option).returncode == 0


def test_each_task_of_a_folder_is_tried_unless_one_is_chosen(tmp_path):
    for name in "ab":
        write_files(tmp_path / "tasks" / name, task_files())
    images = {BASE: write_image(tmp_path / "base")}
    assert list(statuses(vet(tmp_path / "tasks", images=images))) == ["a/task.toml", "b/task.toml"]
    chosen = vet(tmp_path / "tasks", images=images, environments=("b/task.toml",))
    assert (statuses(chosen), chosen.gaps) == ({"b/task.toml": "exercised"}, ())


def test_the_task_s_network_rule_narrows_the_operator_s(tmp_path):
    with web_server() as server:
        toml = "environment.allow_internet = false\nagent.network_mode = 'public'"
        report = vet_task(
            tmp_path,
            f"RUN {get(server)}",
            f"({get(server)}) || true",
            get(server),
            toml,
            request={"allowed_hosts": (server.host,)},
        )
    assert server.requests == ["/a", "/a"]
    assert [finding.path for finding in seen(report, "trial-network")] == ["tests/test.sh"]
    assert report.trial.connections[0].count == 2


def test_loopback_is_the_container_s_own_and_the_host_s_is_closed(tmp_path):
    with web_server() as server:
        assert_solved(vet_task(tmp_path, check=f"! ({get(server)})"))
    assert server.requests == []


def test_the_container_has_no_way_out_of_its_root(tmp_path):
    check = """
        for place in /proc/[0-9]*/root /proc/[0-9]*/cwd /..; do test ! -e $place/opt/src; done
        if chroot / ls; then false; fi
    """
    report = vet_task(tmp_path, check=check)
    assert report.trial.rewards[0].solved == {"reward": 1}
    assert [item[0] for item in open_items(report)] == ["trial-syscall"]


def test_the_attestation_has_the_digest_and_a_baseline_shows_another(tmp_path):
    task, store = write_files(tmp_path / "task", task_files()), tmp_path / "store"
    first, second = write_image(tmp_path / "a"), write_image(tmp_path / "b", layer({"new": ""}))
    run("keygen", tmp_path / "gate.key")
    options = ["--store", store, "--key", tmp_path / "gate.key", "--image", f"{BASE}={first}"]
    result = run("gate", task, *options)
    assert result.returncode == 0, result.stderr
    run("vet", task, "--image", f"{BASE}={first}", "--also", f"json={tmp_path}/old.json")
    [used] = json.loads((tmp_path / "old.json").read_text())["trial"]["images"]
    files = (json.loads(file.read_text()) for file in store.rglob("*.json"))
    [payload] = (base64.b64decode(each["payload"]) for each in files if "payload" in each)
    assert json.loads(payload)["predicate"]["vetting"]["images"] == [used]

    options = ["--image", f"{BASE}={second}", "--baseline", tmp_path / "old.json"]
    assert used["digest"] in str(
        run_json("vet", task, *options)[1]["changes"]["external"]["changed"]
    )
