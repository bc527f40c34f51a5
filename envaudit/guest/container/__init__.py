"""A container inside the sandbox. `supervisor.py` runs its commands, and `files.py` fills it."""
