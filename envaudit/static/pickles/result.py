"""What the pickle scan gives."""

from dataclasses import dataclass, field

from envaudit.model.finding import Observations
from envaudit.model.inventory import PickleFile


@dataclass(frozen=True, kw_only=True)
class PickleScan:
    observations: Observations = field(default_factory=Observations)
    files: tuple[PickleFile, ...] = ()
    """Those that a loader reads as they are. A torch file inside a tar, say, has none."""
    loaded_paths: frozenset[str] = frozenset()
    """The submission's modules that its pickles import."""
    with_pickles: tuple[str, ...] = ()
    """Every file that holds a pickle, at any depth."""
