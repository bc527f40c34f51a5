"""The operator's package index, from which both targets and dependencies come."""
