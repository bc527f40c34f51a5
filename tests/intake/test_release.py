"""`pypi:` targets, against an index served by the test."""

import pytest

from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import MIB
from tests.intake.builders import take


@pytest.mark.parametrize(
    ("target", "version", "filename"),
    [
        ("pypi:My_Maze", "1.10", "my_maze-1.10-py3-none-any.whl"),
        ("pypi:my-maze==1.9.0", "1.9", "my_maze-1.9.tar.gz"),
        ("pypi:my-maze==2.0", "2.0", "my_maze-2.0-cp27-cp27m-win32.whl"),
        ("pypi:my-maze==3.0rc1", "3.0rc1", "my_maze-3.0rc1.tar.gz"),
    ],
)
def test_the_file_that_an_installer_would_take(index_server, target, version, filename):
    for number in ("1.10", "1.9", "3.0rc1"):
        index_server.add_sdist("my-maze", number)
    index_server.add_wheel("my-maze", "1.10")
    index_server.add_wheel("my-maze", "1.9", tag="cp27-cp27m-win32")
    index_server.add_wheel("my-maze", "2.0", tag="cp27-cp27m-win32", yanked=True)
    subject = take(target).subject
    assert (subject.target, subject.version, subject.distribution) == (target, version, filename)
    assert subject.sha256 == index_server.projects["my-maze"][filename].sha256


def test_an_sdist_is_not_built(tmp_path, index_server):
    mark = f"open('{tmp_path}/marker', 'w')"
    index_server.add_sdist("my-maze", "1.0", {"setup.py": mark}, action=mark)
    assert take("pypi:my-maze").contents["setup.py"] == mark.encode()
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("pypi:absent", "no project"),
        ("pypi:my-maze==7", "The latest are 1.0"),
        ("pypi:", "not the name"),
        ("pypi:../my-maze", "not the name"),
        ("pypi:my-maze @ file:///maze", "not the name"),
    ],
)
def test_wrong_usage(index_server, target, message):
    index_server.add_sdist("my-maze", "1.0")
    with pytest.raises(UsageError, match=message):
        take(target)


def test_a_download_is_bounded(index_server):
    index_server.add_file("my-maze", "my_maze-1.0.tar.gz", bytes(MIB + 1))
    with pytest.raises(TargetError, match=r"\[input\] file_mib"):
        take("pypi:my-maze", file_mib=1)
