"""Laying out a gVisor sandbox, running one job in it, and holding it to its limits."""
