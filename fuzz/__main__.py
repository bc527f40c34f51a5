"""Fuzz one reader with atheris: `python -m fuzz TARGET [LIBFUZZER OPTION...]`."""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["envaudit"]):
    from fuzz import replies

    if "replies" not in sys.argv:  # Instrumenting the scanner is slow, and no reply reaches it.
        from fuzz import checks, trial

from fixtures.pickles import hostile
from fuzz import checks, trial

LABELLED = Path(hostile.__file__).with_name("labelled")
TARGETS = {"pickle": checks.check_against_cpython, "containers": checks.check_walk}
TARGETS |= trial.TARGETS | {"replies": replies.check_reply}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"Usage: python -m fuzz {'|'.join(TARGETS)} [-max_total_time=SECONDS]")
    warnings.simplefilter("ignore")
    seeds = hostile.all_files() | {file.name: file.read_bytes() for file in LABELLED.iterdir()}
    found = "fuzz/found/"
    if sys.argv[1] in trial.TARGETS:
        seeds, found = trial.seeds(sys.argv[1]), f"fuzz/found-{sys.argv[1]}/"
    elif sys.argv[1] == "replies":
        seeds, found = replies.seeds(), "fuzz/found-replies/"
    Path(found).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as corpus:
        for name, content in seeds.items():
            Path(corpus, name).write_bytes(content)
        options = ["-max_len=4096", "-timeout=20", f"-artifact_prefix={found}", *sys.argv[2:]]
        atheris.Setup([sys.argv[0], *options, corpus], TARGETS[sys.argv[1]])
        atheris.Fuzz()


main()
