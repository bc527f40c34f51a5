"""The pre-merge check: which environments a change touches, and what the base commit accepts."""
