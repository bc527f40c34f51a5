"""Where envaudit keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path | None:
    """A writable folder in the user's cache, or None when there is none (a read-only home)."""
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK | os.X_OK) else None


def cache_root() -> Path:
    chosen = os.environ.get("ENVAUDIT_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("envaudit")
