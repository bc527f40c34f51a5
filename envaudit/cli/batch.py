"""Examining targets one after another, and writing their reports where they were asked for."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from envaudit.cli.console import (
    display_for,
    progress_display,
    repository_path,
    show_error,
    warn,
    write_output,
)
from envaudit.cli.options import Destination
from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError
from envaudit.model.report import Failure, Report, combined_exit_code
from envaudit.model.text import encodable
from envaudit.model.trial import TrialRequest
from envaudit.render import Display, load_report, render, render_many

if TYPE_CHECKING:  # The pipeline is imported late, which keeps `--help` quick.
    from envaudit.audit import AuditOptions


def audit_options(
    trial: TrialRequest | None,
    dependencies: DependencyRequest | None,
    policy: str | None,
    waivers: Path | None,
    baseline: Path | None,
    *,
    everything: bool,
    jobs: int | None,
    no_cache: bool,
    may_start_waivers: bool = False,
) -> "AuditOptions":
    from envaudit.audit import AuditOptions
    from envaudit.policy import load_policy, load_waivers

    is_new = may_start_waivers and waivers is not None and not waivers.exists()
    return AuditOptions(
        policy=load_policy(policy),
        waivers=() if is_new else load_waivers(waivers),
        waiver_file=waivers,
        baseline=load_report(baseline) if baseline else None,
        trial=trial,
        dependencies=dependencies,
        examine_everything=everything,
        jobs=jobs,
        use_cache=not no_cache,
    )


def write_lock(report: Report, file: Path) -> None:
    """A run that failed has no lock, and leaves an earlier one as it is."""
    from envaudit.dependencies.pylock import write_pylock

    if report.failure is None:
        write_output(write_pylock(report.dependencies), file)
        if any(gap.kind == "dependency-missing" for gap in report.gaps):
            warn(f"{file} lacks the dependencies that the report gives as missing.")


class Batch:
    """The reports of one run. Neither a bad target nor a failed write stops the rest."""

    def __init__(
        self,
        destinations: list[Destination],
        display: Display,
        *,
        several: bool,
        lock: Path | None = None,
        exit_code: Callable[[Report], int] = lambda report: report.exit_code,
    ) -> None:
        self._lock = lock
        self._destinations = destinations
        self._several = several
        self._display = display
        self._exit_code = exit_code
        self._reports: list[Report] = []
        self._paths: list[str | None] = []
        self._codes: list[int] = []

    def examine(
        self, target: str, options: "AuditOptions", audit: Callable[[str, "AuditOptions"], Report]
    ) -> None:
        try:
            with progress_display() as show:
                number = len(self._reports) + 1
                progress = (
                    (lambda line: show(f"Target {number}: {line}")) if self._several else show
                )
                report = audit(target, dataclasses.replace(options, progress=progress))
        except Exception as error:
            self._fail(target, error, options)
        else:
            if report.failure and not self._shows_terminal_report():
                show_error(EnvauditError(report.failure.message, report.failure.remedy))
            self._add(report, target)

    def _fail(self, target: str, error: Exception, options: "AuditOptions") -> None:
        from envaudit.policy import unexamined_report

        show_error(error)
        if not isinstance(error, EnvauditError):
            error = EnvauditError(f"envaudit failed: {type(error).__name__}: {error}")
        if not self._several:
            # The error says it all, but a file must not keep an earlier run's approval.
            self._destinations = [each for each in self._destinations if each.file]
        remedy = error.remedy and encodable(error.remedy)
        failure = Failure(message=encodable(error.message), remedy=remedy)
        report = unexamined_report(target, failure, options.policy)
        self._add(report, target, code=None if self._several else error.exit_code)

    def _add(self, report: Report, target: str, *, code: int | None = None) -> None:
        path = repository_path(target)
        self._reports.append(report)
        self._paths.append(path)
        self._codes.append(code or self._exit_code(report))
        for destination in filter(self._streams, self._destinations):
            self._write(destination, [report], [path])

    def finish(self) -> int:
        """Write what is still to be written, and give the exit code."""
        for destination in self._destinations:
            if not self._streams(destination):
                self._write(destination, self._reports, self._paths)
        if self._lock:
            write_lock(self._reports[0], self._lock)
        return combined_exit_code(self._codes)

    def _shows_terminal_report(self) -> bool:
        return Destination("terminal", None) in self._destinations

    def _streams(self, destination: Destination) -> bool:
        return self._several and destination == Destination("json", None)

    def _write(
        self, destination: Destination, reports: list[Report], paths: list[str | None]
    ) -> None:
        name = destination.format_name
        display = display_for(destination.file)
        display = dataclasses.replace(
            self._display, width=display.width, color=display.color, unicode=display.unicode
        )
        try:
            if self._several:
                text = render_many(reports, name, display=display, target_paths=paths)
            else:
                text = render(reports[0], name, display=display, target_path=paths[0])
            write_output(text, destination.file)
        except Exception as error:
            show_error(error)
            self._codes.append(EnvauditError.exit_code)
