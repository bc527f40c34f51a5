"""Whose fault it is that a package could not be had: the index's, or the package's own."""

from envaudit.model.errors import EnvauditError


class IndexFault(EnvauditError):
    """The index, the network or the cache failed. This says nothing about a submission."""


class UnconfirmedAbsence(IndexFault):
    """A 404 from a server that has given no sign of being an index, nor of being anything else."""


class UnknownProject(EnvauditError):
    """The indexes work, and none has a project of this name."""


class UnusableFile(EnvauditError):
    """The bytes are the ones that the index states, but they are no usable distribution."""


class TooLarge(UnusableFile):
    """A file is past the size that is allowed."""
