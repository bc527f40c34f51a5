"""What each scanner shows a reviewer on real packages, and how much else it says."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import scanners
from benchmarks.corpus import Package
from benchmarks.harness import Bench, Table


@dataclass(frozen=True)
class Alert:
    """Something that a scanner puts before a reviewer."""

    path: str
    lines: range
    capability: str | None = None
    """Only envaudit names one."""


@dataclass(frozen=True)
class Result:
    package: Package
    alerts: list[Alert]
    verdict: str | None = None

    @property
    def quiet(self) -> bool:
        return self.verdict == "approve" if self.verdict else not self.alerts

    @property
    def sites_hit(self) -> dict[str, int]:
        """For each labelled capability, how many of its sites have an alert."""
        return {
            capability: sum(self._hits(capability, *site) for site in sites)
            for capability, sites in self.package.needs_review.items()
        }

    @property
    def named(self) -> set[str]:
        return {alert.capability for alert in self.alerts if alert.capability}

    def _hits(self, capability: str, path: str, line: int) -> bool:
        return any(
            f"/{alert.path}".endswith(f"/{path}")
            and line in alert.lines
            and alert.capability in (None, capability)
            for alert in self.alerts
        )


def run(bench: Bench) -> Iterator[Table]:
    results = {
        "envaudit": [_envaudit(package, bench) for package in bench.packages],
        "bandit": [_bandit(package, bench) for package in bench.packages],
        "hexora": [_hexora(package, bench) for package in bench.packages],
    }
    totals = {name: summarise(each) for name, each in results.items()}
    yield Table(
        f"Accuracy on {len(bench.packages)} packages",
        ("", *totals),
        [(row, *(column[row] for column in totals.values())) for row in totals["envaudit"]],
        note="The labels are model-labelled. An alert is a finding that envaudit marks for review "
        "or rejects, and any finding of the other tools, which name no capability.",
    )
    yield Table(
        "By package",
        ("Package", "Labelled", "Verdict", "Missed", "Also shown", "Alerts", "bandit", "hexora"),
        [_row(*same_package) for same_package in zip(*results.values(), strict=True)],
    )


def summarise(results: list[Result]) -> dict[str, object]:
    labels = [(result, name) for result in results for name in result.package.needs_review]
    hits = [number for result in results for number in result.sites_hit.values()]
    sites = sum(len(result.package.needs_review[name]) for result, name in labels)
    plain = [result for result in results if not result.package.needs_review]
    named = f"{sum(name in result.named for result, name in labels)} of {len(labels)}"
    judges = all(result.verdict for result in results)
    return {
        "Labelled capabilities shown by name": named if judges else "-",
        "Labelled capabilities with an alert on a site": f"{sum(map(bool, hits))} of {len(hits)}",
        "Labelled sites with an alert": f"{sum(hits)} of {sites}",
        "Unlabelled packages passed quietly": f"{sum(r.quiet for r in plain)} of {len(plain)}",
        "Packages rejected": sum(r.verdict == "reject" for r in results) if judges else "-",
        "Alerts in all": sum(len(result.alerts) for result in results),
    }


def _row(ours: Result, *others: Result) -> tuple[object, ...]:
    labelled = set(ours.package.needs_review)
    missed, extra = labelled - ours.named, ours.named - labelled
    labelled, missed, extra = (", ".join(sorted(names)) for names in (labelled, missed, extra))
    alerts = (len(result.alerts) for result in (ours, *others))
    return (ours.package.name, labelled, ours.verdict, missed, extra, *alerts)


def _envaudit(package: Package, bench: Bench) -> Result:
    scan = scanners.envaudit("--no-cache", bench.wheel(package), cache=bench.scratch / "accuracy")
    report = json.loads(scan.stdout)
    alerts = [
        Alert(found["path"] or "", _span(found["line"], found["end_line"]), found["capability"])
        for found in report["findings"]
        if found["action"] != "note"
    ]
    return Result(package, alerts, report["verdict"])


def _bandit(package: Package, bench: Bench) -> Result:
    issues = json.loads(scanners.bandit(bench.unpacked(package)).stdout)["results"]
    spans = [(issue["filename"], issue["line_range"]) for issue in issues]
    return Result(package, [Alert(path, _span(min(lines), max(lines))) for path, lines in spans])


def _hexora(package: Package, bench: Bench) -> Result:
    alerts = []
    for item in map(json.loads, scanners.hexora(bench.unpacked(package)).stdout.splitlines()):
        source = Path(item["path"]).read_bytes()
        offsets = (item["location_start"] or 0, item["location_end"] or 0)
        alerts.append(Alert(item["path"], _span(*(source.count(b"\n", 0, o) + 1 for o in offsets))))
    return Result(package, alerts)


def _span(first: int | None, last: int | None) -> range:
    return range(first, (last or first) + 1) if first else range(0)
