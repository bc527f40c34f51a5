"""The base of every model type."""

import msgspec


class Record(msgspec.Struct, frozen=True):
    """Immutable, and converts to and from JSON. Copy with `msgspec.structs.replace`."""
