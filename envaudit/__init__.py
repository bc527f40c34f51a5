"""Vet third-party reinforcement-learning environments.

The names in `__all__` are the public API, which docs/python-api.md describes. Every submodule is
internal.
"""

# Import nothing here: under `python -m envaudit` the working folder, which may be a submission,
# is still on sys.path while this file runs.

__version__ = "0.2.0"

__all__ = [
    "EnvauditError",
    "EnvironmentRaised",
    "Report",
    "SandboxViolation",
    "UsageError",
    "Verification",
    "make",
    "make_vec",
    "revoke",
    "scan",
    "verify",
    "vet",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envaudit.api import (
        EnvauditError,
        EnvironmentRaised,
        Report,
        SandboxViolation,
        UsageError,
        Verification,
        make,
        make_vec,
        revoke,
        scan,
        verify,
        vet,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'envaudit' has no attribute {name!r}")
        return getattr(__import__("envaudit.api").api, name)

    def __dir__():
        return [*__all__, "__version__"]
