"""Text that has to fit in a record."""


def encodable(text: str) -> str:
    """With escapes for the lone surrogates of an undecodable name, which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def decode_submitted(content: bytes) -> str:
    """With every line ending as `\\n`. PowerShell's `>` writes UTF-16."""
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return content.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")
