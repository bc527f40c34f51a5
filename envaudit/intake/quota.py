"""Keeps a submission within the `[input]` limits."""

from envaudit.model.errors import TargetError
from envaudit.model.limits import MIB, InputLimits

# Below this size any ratio is harmless, and small honest files such as empty grids exceed it.
_RATIO_FLOOR = 32 * MIB


class Quota:
    """Counts entries and bytes, and raises `TargetError` at the first limit that is passed."""

    def __init__(self, limits: InputLimits, packed_size: int | None = None) -> None:
        """`packed_size` is the size of the archive, if the files come out of one."""
        self.limits = limits
        self._packed_size = packed_size
        self._entries = 0
        self._bytes = 0

    def count_entries(self, number: int = 1) -> None:
        self._entries += number
        if self._entries > self.limits.files:
            raise past_limit(
                f"The target has more than {self.limits.files:,} files and folders", "files"
            )

    def count_file(self, path: str, size: int) -> None:
        """Call this before reading the file, so that a bomb is refused unopened."""
        if size > self.limits.file_mib * MIB:
            raise past_limit(f"{path!r} is larger than {self.limits.file_mib:,} MiB", "file_mib")
        self._bytes += size
        self.check_size(self._bytes)

    def check_size(self, size: int) -> None:
        ratio = self.limits.expansion_ratio
        if self._packed_size is not None and size > max(_RATIO_FLOOR, self._packed_size * ratio):
            raise past_limit(
                f"The archive expands to more than {ratio} times its size", "expansion_ratio"
            )
        if size > self.limits.total_mib * MIB:
            raise past_limit(
                f"The target holds more than {self.limits.total_mib:,} MiB", "total_mib"
            )


def past_limit(what: str, key: str) -> TargetError:
    return TargetError(
        f"{what}, which is the limit `[input] {key}`.",
        "If that is expected, raise the limit in a policy file and pass it with --policy.",
    )
