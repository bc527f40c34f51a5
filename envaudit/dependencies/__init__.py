"""The interpreter and the packages that a submission is tried with."""
