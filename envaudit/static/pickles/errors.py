"""Why reading stopped."""


class Unreadable(Exception):
    """The bytes from `offset` on could not be followed."""

    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(reason, offset)
        self.reason = reason
        self.offset = offset


class Ambiguous(Unreadable):
    """Loaders go different ways from `offset`, so they may run what was not seen here."""


class LimitReached(Exception):
    """Reading on would take more than is allowed. `setting` names a field of `InputLimits`."""

    def __init__(self, reason: str, setting: str | None = None) -> None:
        super().__init__(reason, setting)
        self.reason = reason
        self.setting = setting
