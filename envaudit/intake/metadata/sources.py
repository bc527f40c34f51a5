"""Reads the settings with which uv, Poetry and PDM are sent to other indexes and to URLs."""

from envaudit.intake.metadata.draft import Draft, lines_of, table, tables
from envaudit.model.names import leading_name


def read_tool_sources(draft: Draft, tool: dict[str, object], path: str) -> None:
    _read_uv(draft, table(tool, "uv"), path)
    for source in tables(table(tool, "poetry").get("source")) + tables(
        table(tool, "pdm").get("source")
    ):
        for url in lines_of(source.get("url")):
            draft.add_source("--extra-index-url", url, path)


def read_uv_toml(draft: Draft, path: str) -> None:
    _read_uv(draft, draft.toml(path), path)


def _read_uv(draft: Draft, settings: dict[str, object], path: str) -> None:
    for section in (settings, table(settings, "pip")):
        for option in ("index-url", "extra-index-url", "find-links"):
            for url in lines_of(section.get(option)):
                draft.add_source(f"--{option}", url, path)
    for index in tables(settings.get("index")):
        for url in lines_of(index.get("url")):
            draft.add_source("--extra-index-url", url, path)
    for key in ("override-dependencies", "constraint-dependencies"):
        for text in lines_of(settings.get(key)):
            draft.package_sources.append(draft.requirement(text, path))

    # A source for a package that only developers or an extra need is not used by a plain install.
    declared = [item for item in draft.requirements if not item.extra]
    needed = {leading_name(item.text) for item in (*declared, *draft.build_requirements)}
    for name, choices in table(settings, "sources").items():
        extra = "optional" if declared and leading_name(name) not in needed else None
        for source in tables(choices):
            for key in ("git", "url", "path"):
                for location in lines_of(source.get(key)):
                    draft.add_source(f"{name} @", location, path, extra)
