"""From the bytes of each file to its facts: parsing, the workers and the cache."""
