"""`python -m benchmarks`."""

import importlib
import os
import platform
import re
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import click

from benchmarks.corpus import TABLE, download, read_table
from benchmarks.harness import Bench
from envaudit.system.cache import cache_root

# Found by reading, not importing: some modules here are scripts that a part starts.
PARTS = sorted(
    file.stem
    for file in Path(__file__).parent.glob("*.py")
    if re.search(rb"^def run\(bench\b", file.read_bytes(), re.MULTILINE)
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--only", multiple=True, metavar="PACKAGE", help="Use just this package. Repeatable.")
@click.option(
    "--table",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=TABLE,
    help="Another list of packages, with the columns of packages.tsv.",
)
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="Take the median of this many runs.",
)
def main(parts: tuple[str, ...], only: tuple[str, ...], table: Path, repeats: int) -> None:
    """Measure envaudit beside other scanners, and print Markdown. Runs every part by default."""
    packages = read_table(table)
    if unknown := set(only) - {package.name for package in packages}:
        raise click.UsageError(f"{table.name} does not list {', '.join(sorted(unknown))}.")
    packages = tuple(package for package in packages if not only or package.name in only)
    downloads = cache_root() / "benchmark-wheels"
    download(packages, downloads)
    click.echo(f"{_machine()}\n")
    with tempfile.TemporaryDirectory(prefix="envaudit-benchmark-") as scratch:
        bench = Bench(packages, downloads, Path(scratch), repeats)
        for part in parts or PARTS:
            for result in importlib.import_module(f"benchmarks.{part}").run(bench):
                click.echo(result.markdown())


def _machine() -> str:
    words = [platform.system(), platform.machine(), f"{os.cpu_count()} cores"]
    words += [f"load {os.getloadavg()[0]:.1f}", f"Python {platform.python_version()}"]
    for name in ("envaudit", "bandit", "hexora", "picklescan"):
        with suppress(metadata.PackageNotFoundError):
            words.append(f"{name} {metadata.version(name)}")
    return ", ".join(words)


if __name__ == "__main__":
    main()
