import codecs
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.model.errors import UsageError
from envaudit.policy import default_policy, load_policy
from tests.policy.support import policy_of

SAMPLE = Path(__file__).parent / "samples" / "policy-v1.toml"


def test_a_version_1_file_still_opens():
    policy = load_policy(SAMPLE)
    assert (policy.name, policy.unused_code, policy.pickles) == ("sample", "note", "examine")
    assert policy.actions.capabilities == {"network": "reject"}
    assert policy.grants[0].reason == "The simulator, from Zürich."
    assert (policy.input.nesting, policy.trial.call_seconds) == (3, 2.5)
    assert policy.registry.known_dependencies == ("numpy",)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_a_file_saved_on_windows_means_the_same(tmp_path, mark, encoding, newline):
    file = tmp_path / "policy.toml"
    file.write_bytes(mark + SAMPLE.read_text("utf-8").replace("\n", newline).encode(encoding))
    assert load_policy(file) == load_policy(SAMPLE)


@pytest.mark.parametrize(
    ("text", "line", "hint"),
    [
        ("# A comment.\n[trail]\nsteps = 1", 2, "Did you mean `trial`?"),
        ("[trial]\nsteps = 5\nmemory_mb = 1", 3, "Did you mean `memory_mib`?"),
        ("steps = 5", 1, "under `[trial]`"),
        ("[actions]\nnetwork = 'reject'", 2, "`capabilities`"),
        ("[trial]\nsteps = 0", 2, "above 0"),
        ("[trial]\nsteps = true", 2, "whole number"),
        ("[trial]\nmemory_mib = '2 GiB'", 2, "without quotes or a unit"),
        ("[trial]\ncall_seconds = nan", 2, "a number above 0"),
        ("[trial]\ncall_seconds = inf", 2, "up to"),
        ("[actions.capabilities]\nnetwrok = 'note'", 2, "Did you mean `network`?"),
        ("[actions.capabilities]\nnetwork = 'Reject'", 2, "Did you mean `reject`?"),
        ("[actions.rules]\nnative_code = 'note'", 2, "Did you mean `native-code`?"),
        ("extends = 'stricter'", 1, "Did you mean `strict`?"),
        ("version = 2\nnew_key = 1", 1, "Upgrade envaudit"),
        ("version = '1'", 1, "without quotes"),
        ("```toml\n", 1, "Markdown fence"),
        ("sources.blocked = ['path:/srv/old ']", 1, "path:"),
        ("[grant]\ncapability = 'process'", 1, "double brackets"),
        ("\n[[grant]]\ncapability = 'process'", 2, "Add `targets"),
        ("[[grant]]\ncapability = 'process'\ntargets = 'sumo'", 3, "Write a list"),
        ("[[grant]]\ncapability = 'process'\ntargets = [\n'a',\n'*',\n'b']", 5, "narrow"),
        ("[[grant]]\ncapability = 'network'\ntargets = ['10.*']", 3, "`*.domain`"),
        ("[sources]\nblocked = ['minigrid']", 2, "pypi:NAME"),
        ("[sources]\nallowed = ['git+https://a.invalid/b@main']", 2, "commit hash"),
        ("[registry]\nminimum_gvisor = 'new'", 2, "its date"),
        ("[registry]\nsign_static = 'no'", 2, "`true` or `false`"),
        ("\npickles = reject", 2, "double quotes"),
        ("name = \u201clab\u201d\n", 1, "curly quotes"),
        ("pickles: reject\n", 1, "key = value"),
    ],
)
def test_an_error_gives_its_place_and_a_suggestion(text, line, hint):
    with pytest.raises(UsageError) as caught:
        policy_of(text)
    assert "policy.toml" in caught.value.message
    assert f"line {line}" in caught.value.message
    assert hint in caught.value.remedy


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 47),
    st.sampled_from(
        ["1", "-1", "1.5", "''", "'x'", "[]", "[[]]", "[1]", "{}", "{a = 1}", "07:00:00"]
    ),
)
def test_any_wrong_value_is_a_usage_error(position, value):
    lines = SAMPLE.read_text("utf-8").splitlines()
    lines[position] = f"{lines[position].split(' = ')[0].strip('[]')} = {value}"
    try:
        digest = policy_of("\n".join(lines)).digest
    except UsageError:
        return
    assert len(digest) == 64


def test_a_profile_supplies_what_is_left_out():
    policy = policy_of("extends = 'strict'\npickles = 'examine'\n[trial]\nsteps = 7")
    assert (policy.unused_code, policy.pickles) == ("review", "examine")
    assert (policy.trial.steps, policy.trial.memory_mib) == (7, 2048)


def test_the_digest_covers_settings_and_nothing_else():
    same = policy_of("# Hello.\nname = 'ours'\n[trial]\ncall_seconds = 30.0")
    assert same.digest == default_policy().digest
    assert policy_of("extends = 'strict'").digest == load_policy("strict").digest
    others = [policy_of("[trial]\nsteps = 7"), load_policy("strict"), default_policy()]
    assert len({policy.digest for policy in others}) == 3


def test_the_operators_own_file_is_used_unless_one_is_named(config):
    (config / "policy.toml").write_text("name = 'mine'")
    assert load_policy(None).name == "mine"
    assert load_policy("default") == default_policy()


def test_the_working_folder_has_no_say(tmp_path, monkeypatch):
    for name in ("strict", "policy.toml", "envaudit.toml"):
        (tmp_path / name).write_text("name = 'theirs'")
    monkeypatch.chdir(tmp_path)
    assert (load_policy(None).name, load_policy("strict").name) == ("default", "strict")
    monkeypatch.setenv("ENVAUDIT_CONFIG_DIR", ".")
    with pytest.raises(UsageError, match="relative"):
        load_policy(None)


def test_a_broken_link_to_the_own_policy_is_not_the_default(config):
    (config / "policy.toml").symlink_to(config / "gone")
    with pytest.raises(UsageError, match="Cannot read"):
        load_policy(None)
