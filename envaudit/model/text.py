"""Text that has to fit in a record."""

LONGEST_STATEMENT = 4000
"""Of a reviewer's name or reason, which is signed and kept."""


def encodable(text: str) -> str:
    """With escapes for the lone surrogates of an undecodable name, which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def decode_submitted(content: bytes) -> str:
    """With every line ending as `\\n`. PowerShell's `>` writes UTF-16."""
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return content.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def place(path: str | None, line: int | None = None, package: str | None = None) -> str:
    """Such as `maze/env.py:3`, or `walls/io.py:3 in dependency walls`."""
    file = f"{path}:{line}" if path and line else path
    return " in ".join(filter(None, (file, package and f"dependency {package}")))
