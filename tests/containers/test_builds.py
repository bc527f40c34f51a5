"""Dockerfiles, built in real gVisor. Each task's tests check the image from inside."""

import gzip
import hashlib
import tarfile

import pytest

from envaudit.model.trial import TrialRequest
from tests.containers.support import BASE, assert_solved, entry, layer, vet_task, write_image
from tests.support import scan, web_server
from tests.trial.support import gap_kinds, seen

pytestmark = pytest.mark.gvisor


def context(files):
    return {f"environment/{name}": content for name, content in files.items()}


def test_variables_users_and_folders(tmp_path):
    dockerfile = """
        ARG SIZE=3
        ENV PLACE=/srv/$SIZE PATH=/extra:$PATH
        WORKDIR /first
        USER player
        WORKDIR $PLACE
        RUN echo $SIZE $FROM_BASE $(id -u) > size
        USER root
        SHELL ["/bin/bash", "-euc"]
        RUN ["touch", "exec form"]
        RUN <<END
        cat > ../inner <<'INNER'
        $SIZE
INNER
END
        RUN <<END
#!/bin/bash
touch /script
END
    """
    check = """
        test "$(cat size) $(stat -c %u:%g size) $PWD" = "3 kept 1200 1200:1300 /srv/3"
        test -z "$SIZE"; test $PATH = /extra:/bin; test $(cat ../inner) = '$SIZE'
        ls /first 'exec form' /script
    """
    images = {BASE: write_image(tmp_path / "base", Env=["PATH=/bin", "FROM_BASE=kept"])}
    assert_solved(vet_task(tmp_path, dockerfile, check, images=images))


def test_copy_and_add(tmp_path):
    files = {"a.txt": "a", "b.txt": "b", "data/deep/c": "c", "data/x.log": "", "data/keep.log": ""}
    files |= {".dockerignore": "**/*.log\n!data/keep.log\n"}
    files |= {"packed.tgz": gzip.compress(layer({"inner/d": "d"}))}
    dockerfile = """
        WORKDIR /app
        COPY a.txt renamed
        COPY *.txt both/
        COPY ["b.txt", "."]
        COPY --chown=player:players --chmod=750 data /owned
        ADD packed.tgz /unpacked
        COPY packed.tgz /tmp
        COPY --chown=player a.txt /new/folder/
        COPY <<END /note
in $PATH
END
    """
    check = """
        test $(cat renamed)$(cat both/a.txt both/b.txt b.txt /owned/deep/c) = aabbc
        test $(stat -c %u:%g:%a /owned/deep/c) = 1200:1300:750; test $(stat -c %u renamed) = 0
        test $(stat -c %u /new/folder) = 1200
        test ! -e /owned/x.log; ls /owned/keep.log /unpacked/inner/d /tmp/packed.tgz
        test "$(cat /note)" = "in $PATH"; test $(stat -c %a /tmp) = 1777
    """
    assert_solved(vet_task(tmp_path, dockerfile, check, files=context(files)))


def test_stages_mounts_and_other_images(tmp_path):
    dockerfile = f"""AS unused
        RUN false
        FROM {BASE} AS tools
        RUN mkdir /out && echo made > /out/tool && ln -s /out/tool /link
        FROM tools AS more
        RUN echo more >> /out/tool
        FROM {BASE}
        COPY --from=more /link /tool
        COPY --from=images.invalid/uv:1 /uv /bin/
        RUN --mount=type=bind,source=list,target=/mnt/list --mount=type=cache,target=/cache \\
            --mount=from=tools,src=/out,dst=/out cat /mnt/list /out/tool > /saw && touch /cache/a
        RUN --mount=type=cache,target=/cache --mount=target=/src,rw ls /cache/a && rm /src/list
    """
    check = """
        test "$(echo $(cat /tool /saw /bin/uv))" = "made more listed made uv"
        test ! -e /out; test ! -e /cache; test ! -e /mnt
    """
    (tmp_path / "uv.tar").write_bytes(layer({"uv": "uv"}))
    images = {BASE: write_image(tmp_path / "base"), "images.invalid/uv:1": tmp_path / "uv.tar"}
    files = context({"list": "listed\n", "Dockerfile": f"FROM {BASE} {dockerfile}"})
    assert_solved(vet_task(tmp_path, "", check, files=files, images=images))


def test_a_layer_keeps_removals_links_and_replacements(tmp_path):
    below = layer({"gone/deep/a": "", "was_folder/a": "", "was_file": "", "same": "old"})
    dockerfile = """
        RUN rm -r /gone /was_folder /was_file; touch /was_folder; mkdir /was_file; echo new > /same
        RUN ln /same /hard; (sleep 1; touch /straggler) &
        RUN sleep 2
    """
    check = """
        test ! -e /gone; test -f /was_folder; test -d /was_file; test $(cat /same) = new
        test /same -ef /hard; test ! -e /straggler
    """
    images = {BASE: write_image(tmp_path / "base", below)}
    assert_solved(vet_task(tmp_path, dockerfile, check, images=images))


def test_a_base_image_s_triggers_run(tmp_path):
    images = {BASE: write_image(tmp_path / "base", OnBuild=["RUN touch /triggered"])}
    assert_solved(vet_task(tmp_path, "ONBUILD RUN false", "ls /triggered", images=images))


@pytest.mark.parametrize("content", [b"hello", b"other"])
def test_add_downloads_through_the_proxy_and_checks_the_sum(tmp_path, content):
    with web_server() as server:
        checksum = hashlib.sha256(content).hexdigest()
        dockerfile = f"ADD --checksum=sha256:{checksum} {server.url}/words.txt /data/"
        request = {"allowed_hosts": (server.host,)}
        report = vet_task(tmp_path, dockerfile, "ls /data/words.txt", request=request)
    assert gap_kinds(report) == (set() if content == b"hello" else {"build-failed"})
    assert report.trial.connections[0].received_bytes


def test_add_from_another_host_is_a_finding(tmp_path):
    report = vet_task(tmp_path, "ADD http://data.invalid/words.txt /")
    assert seen(report, "trial-network")[0].targets == ("data.invalid",)
    assert "--allow-host" in report.gaps[0].remedy


@pytest.mark.parametrize(
    ("dockerfile", "reason"),
    [
        ("RUN echo no luck; exit 3", "with status 3. Its last output: no luck"),
        ("COPY missing /", "there is no missing to copy"),
        ("COPY ../tests/test.sh /", "there is no ../tests/test.sh to copy"),
        ("USER nobody\nRUN true", "no user or group nobody"),
        ("COPY --parents a /", "does not carry out COPY --parents"),
        ("COPY --from=0 /bin /", "in a circle"),
    ],
)
def test_a_failed_build_is_a_gap_that_says_why(tmp_path, dockerfile, reason):
    [gap] = vet_task(tmp_path, dockerfile).gaps
    assert (gap.kind, gap.path) == ("build-failed", "environment/Dockerfile")
    assert reason in gap.reason


def test_a_build_is_held_to_the_limits(tmp_path):
    for dockerfile, toml in [
        ("RUN cat /dev/zero > /a", ""),
        ("RUN sleep 99", "build_timeout_sec = 4"),
    ]:
        toml = f"[environment]\n{toml}"
        report = vet_task(tmp_path, dockerfile, toml=toml, limits={"image_mib": 50})
        assert seen(report, "trial-limit-breached")[0].path == "environment/Dockerfile"


def test_steps_are_cached_until_what_they_read_changes(tmp_path):
    def notes(text):
        (tmp_path / "task/environment/a").write_text(text)
        report = scan(tmp_path / "task", trial=request, use_cache=True)
        return report.trial.rewards[0].solved["reward"], [n[-2] for n in report.trial.notes]

    request = TrialRequest(images={BASE: tmp_path / "base"})
    vet_task(tmp_path, "RUN touch /b\nCOPY a /", "test $(cat /a) = 1", files=context({"a": "1"}))
    assert notes("1") == (1, ["2"])
    assert notes("2") == (0, ["1"])


def test_hostile_layers_stay_inside_their_root(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    up = "../" * 12
    hostile = {
        f"{up}{outside}/dots": "",
        f"{outside}/absolute": "",
        "link": entry(tarfile.SYMTYPE, f"{up}{outside}"),
        "link/through": "",
        "link/.wh.kept": "",
        "harness": entry(tarfile.SYMTYPE, "/opt/harness"),
        "harness/_harness/.wh..wh..opq": "",
        "proc/self/a": "",
        "etc/hosts": entry(tarfile.SYMTYPE, f"{outside}/kept"),
        "memory": entry(tarfile.CHRTYPE, devmajor=1, devminor=1),
        "pipe": entry(tarfile.FIFOTYPE),
    }
    check = f"ls {outside}/dots {outside}/absolute {outside}/through; test ! -e /memory"
    images = {BASE: write_image(tmp_path / "base", layer(hostile))}
    assert_solved(vet_task(tmp_path, "RUN true", check, images=images))

    hard = layer({"hard": entry(tarfile.LNKTYPE, f"{up}{outside}/kept")})
    [gap] = vet_task(tmp_path, images={BASE: write_image(tmp_path / "other", hard)}).gaps
    assert "could not unpack" in gap.reason
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("kept", "kept")]


def test_whiteouts(tmp_path):
    below = layer({"a/old": "", "a/sub/old": "", "b/gone/deep": "", "b/stays": ""})
    above = layer({"a/sub/new": "", "a/.wh..wh..opq": "", "a/late": "", "b/.wh.gone": ""})
    check = 'test "$(echo $(ls -A /a /a/sub /b))" = "/a: late sub /a/sub: new /b: stays"'
    images = {BASE: write_image(tmp_path / "base", below, above)}
    assert_solved(vet_task(tmp_path, "", check, images=images))
