"""Why reading stops early, and the policy's input limits, which all files of a scan share."""

from typing import Final, Self

from envaudit.model.limits import MIB, InputLimits
from envaudit.static.caps import Cap, Effect

# Honest arrays of zeros compress far better than any sane ratio. So the files of one scan share
# this much beyond their ratio, which is little enough to get through in a few seconds.
_GRACE_BYTES: Final = 256 * MIB
_GRACE_OPCODES: Final = 8_000_000
_BYTES_PER_OPCODE: Final = 8  # Following an opcode takes far longer than unpacking a byte.


class ReadError(Exception):
    def detached(self) -> Self:
        """Without its traceback, whose frames would keep files mapped for as long as it is kept."""
        self.__context__ = None
        return self.with_traceback(None)


class Unreadable(ReadError):
    """The bytes from `offset` on could not be followed."""

    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(reason, offset)
        self.reason = reason
        self.offset = offset


class Ambiguous(Unreadable):
    """Loaders go different ways from `offset`, so they may run what was not seen here."""


class LimitReached(ReadError):
    """A cap stopped the reading. Its gap is already recorded."""


class ReadLimit(Cap):
    """A cap at which reading stops. `setting` is the field of the policy that raises it."""

    def __init__(self, limit: int, reason: str, setting: str | None = None) -> None:
        remedy = "Ask the author to save it in smaller parts."
        if setting:
            reason += f" (the limit input.{setting})"
            remedy = f"If it is honest, raise {setting} under [input] in the policy."
        reason = f"It was not read to its end: {reason}."
        super().__init__(limit, Effect.GAP, reason, kind="input-limit", remedy=remedy)

    def enforce(self, amount: int) -> None:
        if self.exceeded(amount):
            raise LimitReached


_DEPTH = ReadLimit(63, "containers are nested more than {limit} deep")  # Scanning recurses.


class _Allowance:
    """What one file may spend for its size, and a grace beyond it that all files share."""

    def __init__(self, grace: int, reason: str) -> None:
        self._grace = ReadLimit(grace, reason, "expansion_ratio")
        self._grace_spent = 0
        self.for_file = 0

    def spend(self, amount: int) -> None:
        if amount > self.for_file:
            self._grace.enforce(self._grace_spent + amount - self.for_file)
            self._grace_spent += amount - self.for_file
            amount = self.for_file
        self.for_file -= amount


class ReadQuota:
    """Counts all that one scan unpacks and reads. Going over a limit raises `LimitReached`."""

    def __init__(self, limits: InputLimits) -> None:
        self._ratio = limits.expansion_ratio
        self._unpacked = self._members = 0
        reason = "containers are nested more than {limit} deep"
        self._nesting = ReadLimit(limits.nesting, reason, "nesting")
        reason = "containers hold more than {limit} members"
        self._member_count = ReadLimit(limits.files, reason, "files")
        reason = f"it unpacks to more than {limits.file_mib} MiB"
        self._member_size = ReadLimit(limits.file_mib * MIB, reason, "file_mib")
        reason = f"containers unpack to more than {limits.total_mib} MiB in all"
        self._total_size = ReadLimit(limits.total_mib * MIB, reason, "total_mib")
        reason = f"it unpacks to more than {self._ratio} times its size"
        self._expansion = _Allowance(_GRACE_BYTES, reason)
        self.opcodes = _Allowance(_GRACE_OPCODES, "it unpacks to too many opcodes for its size")
        self.stored_bytes = _Allowance(2 * _GRACE_BYTES, "its members overlap, or repeat too often")

    def start_file(self, size: int) -> None:
        self._expansion.for_file = self.stored_bytes.for_file = size * self._ratio
        self.opcodes.for_file = size * max(self._ratio // _BYTES_PER_OPCODE, _BYTES_PER_OPCODE)

    def enter(self, depth: int) -> None:
        """Count a member that lies inside `depth` containers."""
        _DEPTH.enforce(depth)
        self._nesting.enforce(depth)
        self._members += 1
        self._member_count.enforce(self._members)

    def unpack(self, size: int, member_size: int) -> None:
        """Count `size` more bytes of a member, which then has `member_size`."""
        self._member_size.enforce(member_size)
        self._total_size.enforce(self._unpacked + size)
        self._expansion.spend(size)
        self._unpacked += size
