"""`envaudit fix` as an author runs it."""

import subprocess

from tests.support import run, scan, write_files

RISKY = (
    "import torch\nimport yaml\n\n"
    "def read(f):\n\treturn yaml.load(f, yaml.Loader), torch.load(f), eval('[1]')\n"
)


def test_the_diff_is_what_write_does_and_the_result_is_approved(tmp_path):
    files = {"my env/io.py": RISKY, "CRLF.PY": RISKY.replace("\n", "\r\n"), "end.py": "eval('1')"}
    patched, written = (write_files(tmp_path / name, files) for name in ("patched", "written"))
    (written / "end.py").chmod(0o755)
    assert scan(written).verdict == "review"

    shown = run("fix", ".", cwd=patched)
    assert shown.returncode == 0
    assert "Behaviour may differ" in shown.stderr
    assert (patched / "my env/io.py").read_text() == RISKY

    with (tmp_path / "fix.patch").open("wb") as patch:
        subprocess.run([shown.args[0], "fix", "."], cwd=patched, stdout=patch, check=True)
    subprocess.run(["git", "apply", "../fix.patch"], cwd=patched, check=True)
    assert run("fix", written, "--write").returncode == 0
    for name in files:
        assert (written / name).read_bytes() == (patched / name).read_bytes()
    assert (written / "end.py").stat().st_mode & 0o777 == 0o755
    assert scan(written).verdict == "approve"


def test_other_peoples_files_are_not_touched(tmp_path):
    others = {"outside.py": RISKY, "env/venv/lib/a.py": RISKY, "env/.tox/a.py": RISKY}
    write_files(tmp_path, others | {"env/venv/pyvenv.cfg": ""})
    (tmp_path / "env/link.py").symlink_to(tmp_path / "outside.py")
    (tmp_path / "env/up").symlink_to(tmp_path)
    result = run("fix", tmp_path / "env", "--write")
    assert "Nothing to rewrite in 0 Python files" in result.stderr
    assert {(tmp_path / name).read_text() for name in others} == {RISKY}


def test_a_broken_file_is_named_and_the_rest_are_fixed(tmp_path):
    write_files(tmp_path, {"a.py": "eval('1'", "b.py": RISKY})
    result = run("fix", tmp_path, "--write")
    assert result.returncode == 4
    assert "a.py: It does not parse" in result.stderr
    assert "safe_load" in (tmp_path / "b.py").read_text()


def test_an_archive_is_wrong_usage(tmp_path):
    result = run("fix", write_files(tmp_path, {"env.whl": b"PK"}) / "env.whl")
    assert result.returncode == 2
    assert "source tree" in result.stderr


def test_the_diff_is_inert(tmp_path):
    write_files(tmp_path, {"\x1b[2J##[error].py": "x = '''\n::error::x\n\x1b[2J'''\neval('1')\n"})
    result = run("fix", tmp_path)
    assert "literal_eval" in result.stdout
    for active in ("\x1b", "##[", "::error"):
        assert active not in result.stdout + result.stderr
