"""Why reading stopped."""

from typing import Self


class _Stop(Exception):
    def kept(self) -> Self:
        """Without its frames, which would keep files mapped for as long as it is kept."""
        self.__context__ = None
        return self.with_traceback(None)


class Unreadable(_Stop):
    """The bytes from `offset` on could not be followed."""

    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(reason, offset)
        self.reason = reason
        self.offset = offset


class Ambiguous(Unreadable):
    """Loaders go different ways from `offset`, so they may run what was not seen here."""


class LimitReached(_Stop):
    """Reading on would take more than is allowed. `setting` names a field of `InputLimits`."""

    def __init__(self, reason: str, setting: str | None = None) -> None:
        super().__init__(reason, setting)
        self.reason = reason
        self.setting = setting
