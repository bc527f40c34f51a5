"""How a report is to be shown, as opposed to what it says."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Display:
    width: int = 100
    color: bool = False
    unicode: bool = True
    verbose: bool = False
    """Fold nothing."""
    suggest_commands: bool = True
    """False where the caller knows better what comes next, as the registry gate does."""
    carried_options: tuple[str, ...] = ()
    """The operator's words that a suggested command should repeat, such as `--policy`, `p.toml`."""
    review_options: tuple[str, ...] = ()
    """Those for `review` alone, such as a waiver file that it would make."""
    trial_options: tuple[str, ...] = ()
    """Those about the trial. A report has its own, which include its project's settings."""
    policy_root: str | None = None
    """Where the paths in suggested policy lines start."""
