"""Writing files so that a failure part-way loses nothing."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path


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


def write_named_output(path: Path, content: bytes) -> None:
    """Write to a place that the user named, which may also be a link, a pipe or a device."""
    is_descriptor = path.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    if is_descriptor or (path.exists() and not path.is_file()):
        path.write_bytes(content)
        return
    try:
        write_atomically(path.resolve(), content)
    except OSError as error:
        # A file cannot be replaced if it is mounted into a container, or its folder is read-only.
        if error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        if not path.exists():
            raise
        _overwrite(path, content)


def _overwrite(path: Path, content: bytes) -> None:
    """The part past the old end goes first, so that a full disk fails before anything is lost."""
    with path.open("r+b", buffering=0) as raw:
        end = raw.seek(0, os.SEEK_END)
        try:
            with open(raw.fileno(), "wb", closefd=False) as file:
                file.write(content[end:])
        except OSError:
            raw.truncate(end)
            raise
    with path.open("r+b") as file:
        file.write(content[:end])
        file.truncate(len(content))
