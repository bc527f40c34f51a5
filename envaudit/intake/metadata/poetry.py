"""Reads `[tool.poetry]`, putting its own way of writing dependencies into the standard one."""

import re

from envaudit.intake.metadata.builder import ProjectBuilder, lines_of, table, tables

_CONSTRAINT = re.compile(r"(\^|~=|~|[<>=!]=|[<>=])?\s*v?(\d[\w.*+!-]*)")


def read_poetry(builder: ProjectBuilder, poetry: dict[str, object], path: str) -> None:
    dependencies = table(poetry, "dependencies")
    python = dependencies.pop("python", None)
    builder.describe(poetry.get("name"), poetry.get("version"), python and specifier(str(python)))
    extras_of: dict[str, list[str | None]] = {}
    for extra, names in table(poetry, "extras").items():
        for name in lines_of(names):
            extras_of.setdefault(name.lower(), []).append(extra)
    for name, value in dependencies.items():
        for details in tables({"version": value} if isinstance(value, str) else value):
            optional = details.get("optional") is True
            for wanted_by in extras_of.get(name.lower(), ["optional"]) if optional else [None]:
                text = _requirement(name, details)
                builder.requirements.append(
                    builder.requirement(text, path, wanted_by, written_as=f"\n{name} ")
                )

    groups = [*table(poetry, "plugins").items(), ("console_scripts", poetry.get("scripts"))]
    for group, entries in groups:
        lines = [f"{name}={_target(value)}" for name, value in table(entries).items()]
        builder.add_entry_points(group, lines, path)
    for package in tables(poetry.get("packages")):
        for folder in lines_of(package.get("from")):
            builder.add_import_root(folder)


def _target(script: object) -> object:
    """A script is its target, or a table that names it."""
    details = table(script)
    return details.get("callable") or details.get("reference") or script


def specifier(constraint: str) -> str:
    """`^1.2` as `>=1.2,<2`. Alternatives have no standard form, so they allow any version."""
    if "|" in constraint:
        return ""
    return ",".join(_clause(*match) for match in _CONSTRAINT.findall(constraint[:200]))


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    version = version.removesuffix(".*")
    numbers = [int(part[:9]) for part in re.split(r"[^\d.]", version)[0].split(".") if part]
    last = len(numbers) - 1
    raised = (
        min(1, last) if operator == "~" else next((i for i, n in enumerate(numbers) if n), last)
    )
    return f">={version},<{'.'.join(map(str, [*numbers[:raised], numbers[raised] + 1]))}"


def _requirement(name: str, details: dict[str, object]) -> str:
    if extras := lines_of(details.get("extras")):
        name += f"[{','.join(extras)}]"
    if "git" in details:
        revision = details.get("rev") or details.get("tag") or details.get("branch")
        return f"{name} @ git+{details['git']}" + (f"@{revision}" if revision else "")
    if location := details.get("url") or details.get("path"):
        return f"{name} @ {location}"
    markers = [f"({marker})" for marker in lines_of(details.get("markers"))]
    markers += [f"sys_platform == '{platform}'" for platform in lines_of(details.get("platform"))]
    for operator, version in _CONSTRAINT.findall(specifier(str(details.get("python", "")))):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{variable} {operator} '{version}'")
    text = name + specifier(str(details.get("version", "")))
    return f"{text}; {' and '.join(markers)}" if markers else text
