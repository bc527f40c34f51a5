"""From the offsets of `ast`, which count UTF-8 bytes, to columns, which count characters."""


class Columns:
    """Each count goes on from the last, so that a line with thousands of calls is read once."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._line = self._offset = self._characters = 0

    def at(self, line: int, offset: int) -> int:
        if line != self._line or offset < self._offset:
            self._line, self._offset, self._characters = line, 0, 0
        text = self._lines[line - 1] if 0 < line <= len(self._lines) else b""
        self._characters += len(text[self._offset : offset].decode("utf-8", "ignore"))
        self._offset = offset
        return self._characters + 1
