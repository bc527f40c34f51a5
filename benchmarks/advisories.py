"""How long it takes to load generated advisories: `python -m benchmarks.advisories [COUNT]`."""

import json
import subprocess
import sys
import zipfile

import yaml

from envaudit.system.temporary import temporary_folder

_LOAD = """
import resource, sys, time
from envaudit.dependencies.advisories import load_advisories
started = time.process_time()
records = load_advisories(sys.argv[1]).source.records
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
print(f"{records:,} records, {time.process_time() - started:.1f} CPU seconds, {peak} MiB at most")
"""


def record(number: int) -> dict[str, object]:
    """Half are malware with one version, and half vulnerabilities that list a hundred."""
    is_malware = number % 2
    entry = {
        "package": {"ecosystem": "PyPI", "name": f"package-{number % 12_000}"},
        "ranges": [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "2.0"}]}],
        "versions": [f"1.{minor}.0" for minor in range(1 if is_malware else 100)],
    }
    return {
        "id": f"{'MAL' if is_malware else 'TEST'}-0000-{number}",
        "modified": "2020-01-01T00:00:00Z",
        "details": "An invented problem. " * 60,
        "affected": [entry],
        "references": [{"type": "WEB", "url": f"https://records.invalid/{n}"} for n in range(5)],
    }


def main(count: int) -> None:
    with temporary_folder("benchmark") as root:
        (root / "json").mkdir()
        (root / "yaml").mkdir()
        # One record is dumped and its number replaced, because dumping YAML is slow.
        templates = [yaml.safe_dump(record(number)) for number in (0, 1)]
        with zipfile.ZipFile(root / "zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for number in range(count):
                text, odd = json.dumps(record(number), indent=2), number % 2
                archive.writestr(f"{number}.json", text)
                (root / "json" / f"{number}.json").write_text(text)
                text = templates[odd].replace(f"-0000-{odd}", f"-0000-{number}")
                text = text.replace(f"package-{odd}", f"package-{number % 12_000}")
                (root / "yaml" / f"{number}.yaml").write_text(text)
        for form in ("zip", "json", "yaml"):
            print(f"{form}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", _LOAD, root / form], check=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30_000)
