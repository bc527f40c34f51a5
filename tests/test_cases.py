"""Small submissions, each of which stands for a kind of miss or of false alarm."""

import csv

import pytest

from tests.support import FIXTURES, scan

CASES = FIXTURES / "cases"
with (CASES / "expected.tsv").open(newline="") as table:
    EXPECTED = {row["case"]: row for row in csv.DictReader(table, delimiter="\t")}


@pytest.mark.parametrize("case", EXPECTED)
def test_case(case):
    report, expected, why = scan(CASES / case), EXPECTED[case]["expect"], EXPECTED[case]["why"]
    if expected in ("approve", "review", "reject"):
        assert report.verdict == expected, why
    elif expected == "blocked":
        assert report.verdict != "approve", why
    else:
        assert expected in {f.capability for f in report.findings if f.action != "note"}, why
