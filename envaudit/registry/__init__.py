"""The registry gate: signed decisions about exact bytes, and the store that keeps them."""
