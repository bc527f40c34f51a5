"""How many real packages run in the trial, given only the options that `vet` itself suggests."""

import json
from collections.abc import Iterator

from benchmarks.harness import Bench, Table, measure, tool

ROUNDS = 5
LONGEST_REASON = 110


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    for package in bench.packages:
        options: list[str] = []
        for _ in range(ROUNDS):
            command = [tool("envaudit"), "vet", bench.wheel(package), "--format", "json", *options]
            report = json.loads(measure(command).expect(0, 1, 3).stdout)
            stepped = [entry for entry in report["environments"] if entry["steps"]]
            suggested = dict.fromkeys(tuple(gap["options"]) for gap in report["gaps"])
            if stepped or not any(suggested):
                break
            options += [word for words in suggested for word in words]
        seen = [f for f in report["findings"] if f["origin"] == "trial" and f["action"] != "note"]
        rows.append(
            (
                package.name,
                f"{len(stepped)} of {len(report['environments'])}",
                " ".join(report["trial"]["options"]),
                ", ".join(sorted({finding["capability"] for finding in seen})),
                report["verdict"],
                "" if stepped else report["gaps"][0]["reason"][:LONGEST_REASON],
            )
        )
    columns = ("Package", "Ids stepped", "Options", "Seen in the trial", "Verdict", "Why none")
    count = sum(not row[-1] for row in rows)
    yield Table("Stepping", columns, rows, f"{count} of {len(rows)} packages were stepped.")
