import pytest

from envaudit.model.errors import UsageError
from envaudit.registry import keys
from tests.support import run


def test_keygen_writes_a_private_key_and_never_overwrites(tmp_path):
    key = tmp_path / "key"
    assert run("keygen", key).returncode == 0
    assert key.stat().st_mode & 0o777 == 0o600
    before = key.read_bytes()
    again = run("keygen", key)
    assert (again.returncode, key.read_bytes()) == (2, before)
    assert "never overwrites" in again.stderr


def test_keygen_leaves_no_half_of_a_pair(tmp_path):
    (tmp_path / "key.pub").write_text("kept")
    with pytest.raises(UsageError):
        keys.generate(tmp_path / "key")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"key.pub": "kept"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_is_the_same_however_it_was_saved(site, encoding):
    expected = keys.load_public_keys([site.public]).keys()
    for file in (site.key, site.public):
        file.write_bytes(file.read_text().replace("\n", " \r\n  ").encode(encoding))
    assert keys.load_public_keys([site.public]).keys() == expected
    assert keys.load_signing_key(site.key).with_others([]).keys() == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [("key.pub", "cannot sign"), ("policy.toml", "not a key"), ("absent", "Cannot read")],
)
def test_a_wrong_key_file_is_named(site, name, message):
    with pytest.raises(UsageError, match=message):
        keys.load_signing_key(site.folder / name)
