"""Choosing, building and caching the packages that a submission needs. Start at `Installer`."""
