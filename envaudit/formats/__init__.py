"""Readers for formats whose usual reader is not safe on a submitter's bytes."""
