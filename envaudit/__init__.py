"""Vet third-party reinforcement-learning environments."""

# Import nothing here: under `python -m envaudit` the working folder, which may be a submission,
# is still on sys.path while this file runs.

__version__ = "0.1.0"
