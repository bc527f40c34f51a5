"""What zip and tar members have in common."""

import re

from envaudit.intake.names import leaves_root, storable
from envaudit.intake.tree import Tree

MAX_LINK_BYTES = 4096

_CONTROL = re.compile(r"[\x00-\x1f]")


def member_path(name: str, tree: Tree) -> str | None:
    """Where a member goes in the snapshot. None for the root, and for one that leaves it."""
    if leaves_root(name):
        tree.budget.count_entries()
        message = f"Unpacking the archive would write {name[:300]}, outside its own folder."
        tree.add_finding("member-leaves-root", None, message, name)
        return None
    path = storable(name)
    if _CONTROL.search(name) and not name.endswith("Icon\r"):  # Finder's folder icon.
        # A tar archive starts with its first name, so that name can make it a pickle as well.
        message = "This member's name holds control characters."
        tree.add_finding("ambiguous-archive", path, message)
    return path or None
