"""What the examination of dependencies finds, and what it leaves as a note."""

from tests.dependencies.examining import PAYLOAD, environment, examine, open_findings


def test_a_called_function_is_found_with_its_package_and_route(tmp_path):
    walls = {"walls/__init__.py": f"def build():\n    {PAYLOAD}\n"}
    [finding] = open_findings(examine(tmp_path, environment("walls.build()"), walls=walls))
    assert (finding.package, finding.path, finding.line) == ("walls", "walls/__init__.py", 2)
    assert [(hop.package, hop.label) for hop in finding.call_path] == [
        (None, "Maze.step"),
        ("walls", "build"),
    ]
