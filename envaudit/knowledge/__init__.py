"""Typed access to `rules/`, where envaudit keeps what it knows as data."""
