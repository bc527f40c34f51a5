"""Works out what a `setup.py` passes to `setup()`, without running it.

`interpreter` follows the script's syntax tree, `library` models the few functions that honest
scripts use to make a list of requirements, and `values` is what both compute with. Whatever is not
modelled is unknown, and so is every list that it could have changed.
"""
