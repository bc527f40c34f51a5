"""Vetting one target in a process of its own, for the gate and the Python API."""
