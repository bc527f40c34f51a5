"""What the static scan finds to run, learnt in a process of its own.

A scan forks and tunes the garbage collector, which must not happen in a trainer.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import msgspec

from envaudit.model.errors import EnvauditError
from envaudit.model.inventory import Inventory
from envaudit.model.limits import InputLimits
from envaudit.model.progress import silent
from envaudit.model.snapshot import Snapshot
from envaudit.render.text import inert


def write_inventory(snapshot: Snapshot, limits: InputLimits, file: Path) -> None:
    # -P keeps the working folder, which may be the submission, off sys.path.
    command = [sys.executable, "-P", "-m", __name__]
    scan = subprocess.run(
        command, input=pickle.dumps((snapshot, limits, file)), capture_output=True
    )
    if scan.returncode:
        cause = scan.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise EnvauditError(
            f"The scan for environments failed ({inert(cause, 300) or scan.returncode}).",
            "`envaudit scan` can tell more of the cause.",
        )


def read_inventory(file: Path) -> Inventory:
    return msgspec.convert(json.loads(file.read_bytes()), Inventory)


def _main() -> None:
    from envaudit.static import StaticScan

    snapshot, limits, file = pickle.load(sys.stdin.buffer)  # Our own parent's objects.
    scan = StaticScan(snapshot, limits, jobs=None, use_cache=True, progress=silent)
    # Not msgspec's encoder, which refuses file names that are not UTF-8.
    file.write_text(json.dumps(msgspec.to_builtins(scan.inventory)), "ascii")


if __name__ == "__main__":
    _main()
