"""Regenerates rules/apis/derived/ from the source of the libraries in libraries.txt.

    python -m tools.apis.derive CACHE_FOLDER

Wheels are downloaded and parsed. Nothing in them runs. Each library's candidates are kept in the
folder, with the route from the argument to the listed call: read the new ones before committing,
and add those that are wrong to review.toml.
"""

import hashlib
import json
import platform
import re
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from envaudit.knowledge import apis
from envaudit.knowledge.files import RULES_FOLDER
from envaudit.model.names import normal_name
from envaudit.static.caps import recording
from envaudit.static.source import facts as f
from envaudit.static.source.analysis import tuned_interpreter
from tools.apis.candidates import Candidate, Library, parse

HERE = Path(__file__).parent
DERIVED = RULES_FOLDER / "apis" / "derived"
HEADING = "# Made by `make apis`. To change it, edit tools/apis/review.toml.\n"
STANDARD = "python"
_NOT_LIBRARY_CODE = re.compile(
    r"(^|/)(tests?|idle_test|examples?|benchmarks?|_?vendor(ed)?|thirdparty_files|[\w.]+-[\w.-]+)/"
    r"|(^|/)(test_\w+|\w+_test|conftest|\w+_pb2|__main__)\.py$"
    r"|^(transformers/models/\w+/(?!\w*auto)|torch/(testing|_inductor|_dynamo)/|idlelib/|lib2to3/)"
)


def libraries() -> dict[str, str]:
    lines = (HERE / "libraries.txt").read_text("utf-8").splitlines()
    pins = [line.split("==") for line in lines if line and not line.startswith("#")]
    return {STANDARD: platform.python_version(), **dict(pins)}


def _sources(name: str, version: str, cache: Path) -> Iterator[tuple[str, bytes]]:
    if name == STANDARD:
        root = Path(sysconfig.get_path("stdlib"))
        for file in sorted(root.rglob("*.py")):
            if not _NOT_LIBRARY_CODE.search(path := file.relative_to(root).as_posix()):
                yield path, file.read_bytes()
        return
    wheels, pattern = cache / "wheels", f"{normal_name(name).replace('-', '_')}-{version}[-+]*.whl"
    if not any(wheels.glob(pattern)):
        download = ["download", "--no-deps", "--only-binary", ":all:", "--dest", str(wheels)]
        subprocess.run([sys.executable, "-m", "pip", *download, f"{name}=={version}"], check=True)
    with zipfile.ZipFile(min(wheels.glob(pattern))) as wheel:
        for path in wheel.namelist():
            if path.endswith(".py") and not _NOT_LIBRARY_CODE.search(path):
                yield path, wheel.read(path)


def _facts(name: str, version: str, cache: Path) -> dict[str, f.Facts]:
    file = cache / f"{name}-{version}.facts"
    if not file.exists():
        facts = {path: parse(content) for path, content in _sources(name, version, cache)}
        file.write_bytes(msgspec.msgpack.encode(facts))
    return msgspec.msgpack.decode(file.read_bytes(), type=dict[str, f.Facts])


def candidates(name: str, version: str, cache: Path) -> list[Candidate]:
    """Cached for as long as the search and the written tables stay the same."""
    inputs = [HERE / "candidates.py", *sorted(DERIVED.parent.glob("*.toml"))]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in inputs)).hexdigest()[:12]
    file = cache / f"{name}-{version}-{digest}.jsonl"
    if not file.exists():
        print(f"Reading {name} {version}", flush=True)
        with recording(), tuned_interpreter():
            found = Library(_facts(name, version, cache)).candidates()
        file.write_text("".join(f"{json.dumps(c)}\n" for c in sorted(found)), "utf-8")
    return [Candidate(*json.loads(line)) for line in file.read_text("utf-8").splitlines()]


def _accepted(found: list[Candidate], refused: list[str]) -> Iterator[tuple[str, str]]:
    """Each new name, with the fields of its entry as TOML."""
    for candidate in found:
        if any(fnmatchcase(f"{candidate.use} {candidate.name}", pattern) for pattern in refused):
            continue
        argument = json.dumps(candidate.argument)
        test = "is-url" if candidate.needs_url else None
        test = "is-untrusted" if candidate.use == apis.Use.EXPRESSION else test
        fields = f'use = "{candidate.use}"\nargument = {argument}\n'
        fields += f'only_if = {{ argument = {argument}, test = "{test}" }}\n' if test else ""
        capability = apis.Api(use=apis.Use(candidate.use), names=()).capability
        for spelling in candidate.spellings:
            plain = spelling.replace(".**.", ".")
            forms = [plain, "().".join(plain.rsplit(".", 1))]
            forms += [candidate.name] if plain.rpartition(".")[2][0].isupper() else []
            written = [api for form in forms for api in apis.written_apis(apis.canonical(form))]
            if all(api.capability != capability for api in written):
                yield spelling, fields


def _table(version: str, entries: dict[str, set[str]]) -> str:
    text = f'{HEADING}\nversion = "{version}"\n'
    for fields, names in sorted(entries.items()):
        words = _wrapped(f'"{name}",' for name in sorted(names))
        text += f"\n[[api]]\n{fields}names = [\n{textwrap.indent(words, '    ')}\n]\n"
    return text


def _wrapped(words: Iterable[str]) -> str:
    return textwrap.fill(" ".join(words), 96, break_long_words=False, break_on_hyphens=False)


def main(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    apis.forget_derived()
    review = tomllib.loads((HERE / "review.toml").read_text("utf-8"))
    refused = [pattern for group in review["refused"] for pattern in group["candidates"]]
    files, packages, last_names = {}, {}, set()
    for library, version in libraries().items():
        entries = defaultdict(set)
        for name, fields in _accepted(candidates(library, version, cache), refused):
            entries[fields].add(name)
            packages[name.partition(".")[0]] = library
            last_names.add(name.rpartition(".")[2])
        if entries:
            files[library] = _table(version, entries)
    files["index"] = (
        f'{HEADING}\nlast_names = """\n{_wrapped(sorted(last_names))}\n"""\n\n[packages]\n'
    )
    files["index"] += "".join(f'{key} = "{library}"\n' for key, library in sorted(packages.items()))
    for old in DERIVED.glob("*.toml"):
        old.unlink()
    for name, text in files.items():
        (DERIVED / f"{name}.toml").write_text(text, "utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
