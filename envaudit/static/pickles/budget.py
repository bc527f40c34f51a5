"""One allowance for all that is unpacked and read in a scan, however it is nested."""

from envaudit.model.limits import MIB, InputLimits
from envaudit.static.pickles.errors import LimitReached

# Honest arrays of zeros compress far better than any sane ratio. So the files of one scan share
# this much beyond their ratio, which is little enough to get through in a few seconds.
GRACE_BYTES = 256 * MIB
GRACE_OPCODES = 8_000_000
# Following an opcode takes far longer than unpacking a byte.
_OPCODE_SHARE = 8


class _Allowance:
    def __init__(self, grace: int) -> None:
        self._grace = grace
        self.for_file = 0

    def take(self, amount: int) -> bool:
        beyond = max(0, amount - self.for_file)
        if beyond > self._grace:
            return False
        self._grace -= beyond
        self.for_file -= amount - beyond
        return True


class Budget:
    def __init__(self, limits: InputLimits) -> None:
        self._limits = limits
        self._unpacked = 0
        self._members = 0
        self._bytes = _Allowance(GRACE_BYTES)
        self._opcodes = _Allowance(GRACE_OPCODES)
        self._stored = _Allowance(2 * GRACE_BYTES)

    def start_file(self, size: int) -> None:
        ratio = self._limits.expansion_ratio
        self._bytes.for_file = self._stored.for_file = size * ratio
        self._opcodes.for_file = size * max(ratio // _OPCODE_SHARE, 8)

    def enter(self, depth: int) -> None:
        """Account for something found inside `depth` containers."""
        limits = self._limits
        if depth > limits.nesting:
            raise LimitReached(f"containers are nested more than {limits.nesting} deep", "nesting")
        self._members += 1
        if self._members > limits.files:
            raise LimitReached(f"containers hold more than {limits.files:,} members", "files")

    def unpack(self, size: int, member_size: int) -> None:
        """Account for `size` more bytes of a member, which then has `member_size`."""
        limits = self._limits
        if member_size > limits.file_mib * MIB:
            raise LimitReached(f"it unpacks to more than {limits.file_mib} MiB", "file_mib")
        if self._unpacked + size > limits.total_mib * MIB:
            reason = f"containers unpack to more than {limits.total_mib} MiB in all"
            raise LimitReached(reason, "total_mib")
        if not self._bytes.take(size):
            reason = f"it unpacks to more than {limits.expansion_ratio} times its size"
            raise LimitReached(reason, "expansion_ratio")
        self._unpacked += size

    def read_opcodes(self, count: int) -> None:
        if not self._opcodes.take(count):
            raise LimitReached("it unpacks to too many opcodes for its size", "expansion_ratio")

    def revisit(self, size: int) -> None:
        """Account for reading a member as it lies in its container."""
        if not self._stored.take(size):
            raise LimitReached("its members overlap, or repeat too often", "expansion_ratio")
