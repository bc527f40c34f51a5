"""Where envaudit keeps things on the operator's machine, and how it writes them."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path | None:
    """A writable folder in the user's cache, or None when there is none (a read-only home)."""
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK | os.X_OK) else None


def cache_root() -> Path:
    chosen = os.environ.get("ENVAUDIT_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("envaudit")


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part. Permissions and owner are kept."""
    partial = path.with_name(f".envaudit-{os.urandom(6).hex()}")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # There is no old file, or its file system keeps neither.
                if stat.S_ISREG((old := path.lstat()).st_mode):
                    partial.chmod(old.st_mode & 0o777)
                    if hasattr(os, "geteuid") and os.geteuid() == 0:
                        os.chown(partial, old.st_uid, old.st_gid)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
