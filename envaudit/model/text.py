"""Text that has to fit in a record."""


def encodable(text: str) -> str:
    """With escapes for the lone surrogates of an undecodable name, which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()
