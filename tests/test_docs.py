"""The docs point at things that exist, and the README's commands work."""

import re
import shlex

import pytest

from envaudit.cli import COMMANDS
from tests.support import ROOT, run

PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "rules", "fuzz") for page in (ROOT / folder).rglob("*.md")),
]


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_names_every_command_and_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [name for name in COMMANDS if f"`{name}`" not in readme]
    assert not [page for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in readme]


@pytest.mark.gvisor
def test_the_demo_is_approved():
    [arguments] = re.findall(
        r"^demo:.*\n\t\S+/envaudit (.+)", (ROOT / "Makefile").read_text(), re.M
    )
    result = run(*shlex.split(arguments), cwd=ROOT)
    assert result.returncode == 0
    assert "stepped 1 environment" in result.stdout
