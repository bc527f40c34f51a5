"""What exists inside a sandbox, and the spec that runs our own Python guest."""

import compileall
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envaudit.sandbox import layout
from envaudit.sandbox.interpreter import Interpreter
from envaudit.sandbox.limits import Limits
from envaudit.sandbox.network import Network

GUEST_CODE = Path(__file__).parents[1] / "guest"
GUEST_PACKAGE = "_harness"


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """Every sandbox also has /proc, a minimal /etc, a loopback, and a writable tmpfs at /tmp."""

    command: tuple[str, ...]
    limits: Limits
    rootfs: Path | None = None
    """The root file system whose programs and libraries are shown. By default, the host's."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Host files and folders to show read-only, by their path inside."""
    copies: Mapping[str, Path] = field(default_factory=dict)
    """Small host folders to copy in. Unlike mounts, they need not be readable by all users."""
    writable: tuple[str, ...] = ()
    """Further empty folders, each a tmpfs of the size of /tmp."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The target of each symbolic link."""
    user: str = "user"
    hostname: str = "sandbox"
    variables: Mapping[str, str] = field(default_factory=dict)
    """HOME and USER follow from `user`, and PATH has a default. None of the host's is passed."""
    working_folder: str = "/"
    network: Network = field(default_factory=Network)
    descriptors: tuple[int, ...] = ()
    """The host's files to hand over. For these or a network, the command needs `guest/link.py`."""
    holds_container: bool = False
    """The command starts as root, with a root folder that it can write to. gVisor keeps what is
    written in one file of the host's. Opens, reads and writes are not traced."""


def python_spec(
    interpreter: Interpreter,
    code: str,
    limits: Limits,
    *,
    mounts: Mapping[str, Path] | None = None,
    variables: Mapping[str, str] | None = None,
) -> SandboxSpec:
    """A sandbox that runs `code`, which can import `guest/` under the name `GUEST_PACKAGE`."""
    # The guest cannot save bytecode, so it is made here. If this fails, the guest is only slower.
    compileall.compile_dir(GUEST_CODE, quiet=2)
    # The interpreter gets a neutral path, because its own may tell whose machine this is.
    name = interpreter.standard_library.name
    python = f"{layout.PYTHON}/bin/{name}"
    folders = {f"{layout.PYTHON}/{folder.name}": folder for folder in interpreter.folders}
    folders |= {f"{layout.PYTHON}/libs/{n}": file for n, file in interpreter.libraries.items()}
    search_path = [f"{layout.PYTHON}/bin", *layout.PROGRAM_FOLDERS, f"{layout.PACKAGES}/bin"]
    code = f"import sys; sys.path.append({layout.HARNESS!r})\n{code}"
    return SandboxSpec(
        command=(python, "-I", "-S", "-B", "-X", "utf8", "-c", code),
        limits=limits,
        mounts={python: interpreter.executable, **folders, **(mounts or {})},
        copies={f"{layout.HARNESS}/{GUEST_PACKAGE}": GUEST_CODE},
        links={f"{layout.PYTHON}/bin/{alias}": name for alias in ("python", "python3")},
        variables={
            **(variables or {}),
            "PATH": ":".join(search_path),
            "LD_LIBRARY_PATH": f"{layout.PYTHON}/lib:{layout.PYTHON}/libs",
        },
    )
