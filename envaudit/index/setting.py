"""The package index that the operator chose. uv and our own downloads must use the same one.

This is apart from `client.py`, which is slow to import.
"""

import os

INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


def index_setting() -> str:
    """As the operator wrote it, or empty for the default."""
    return next(filter(None, map(os.environ.get, INDEX_VARIABLES)), "")
