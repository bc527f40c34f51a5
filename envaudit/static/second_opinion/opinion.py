"""What bandit said of one file, in a form that can be cached."""

from envaudit.model.record import Record


class Remark(Record, frozen=True, kw_only=True):
    """One test's result on one call."""

    test: str
    text: str
    callee: str
    line: int
    end_line: int
    column: int
    code_sha256: str
    """Of the call's text without its layout, to tie a waiver to it."""
    failed: bool = False
    """The test raised an error, which `text` holds."""
    shadowed: bool = False
    """The file gives the called name a meaning of its own, which bandit cannot follow."""


class Opinion(Record, frozen=True, kw_only=True):
    path: str
    remarks: tuple[Remark, ...] = ()
    failure: str | None = None
    """Why bandit could not run. The cause may pass, so do not cache such an opinion."""
