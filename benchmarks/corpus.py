"""The real packages that the benchmarks use, and their model-labelled capabilities."""

import csv
import hashlib
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

TABLE = Path(__file__).with_name("packages.tsv")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    wheel: str
    sha256: str
    framework: str
    python_lines: int
    needs_review: dict[str, frozenset[tuple[str, int]]]
    """Each capability that a reviewer must be shown, with its sites as (end of path, line)."""


def read_table(table: Path = TABLE) -> tuple[Package, ...]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return tuple(_package(row) for row in csv.DictReader(file, delimiter="\t"))


def _package(row: dict[str, str]) -> Package:
    # The sites read `process: a.py:1,2 b.py:3 | network: c.py:4`.
    sites = dict(part.strip().split(": ") for part in row["sites"].split("|") if ": " in part)
    capabilities = [name for name in row["needs_review"].split(",") if name != "-"]
    return Package(
        name=row["name"],
        version=row["version"],
        wheel=row["wheel"],
        sha256=row["sha256"],
        framework=row["framework"],
        python_lines=int(row["python_lines"]),
        needs_review={name: _sites(sites[name]) for name in capabilities},
    )


def _sites(text: str) -> frozenset[tuple[str, int]]:
    files = (word.split(":") for word in text.split())
    return frozenset((path, int(line)) for path, lines in files for line in lines.split(","))


def download(packages: Sequence[Package], folder: Path) -> None:
    """Fetch the wheels that `folder` lacks, checked by hash. Nothing is installed or run."""
    missing = [package for package in packages if not _is_intact(package, folder)]
    if not missing:
        return
    click.echo(f"Downloading {', '.join(package.name for package in missing)}", err=True)
    with tempfile.TemporaryDirectory() as scratch:
        wanted = Path(scratch, "wanted.txt")
        wanted.write_text(
            "".join(f"{p.name}=={p.version} --hash=sha256:{p.sha256}\n" for p in missing)
        )
        # The table names the wheels for this platform, wherever the benchmark runs.
        options = "--python-version 3.11 --platform manylinux_2_28_x86_64 --only-binary :all:"
        command = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            *options.split(),
        ]
        command += ["--require-hashes", "--requirement", str(wanted), "--dest", str(folder)]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=900)
    if result.returncode or not all(_is_intact(package, folder) for package in missing):
        raise click.ClickException(f"pip could not download the wheels:\n{result.stderr}")


def _is_intact(package: Package, folder: Path) -> bool:
    file = folder / package.wheel
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == package.sha256


def unpack(wheel: Path, folder: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder
