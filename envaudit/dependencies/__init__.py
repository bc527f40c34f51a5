"""Requirements become a lock, and a lock becomes a folder of packages. Start at `Installer`.

`releases` says what the index offers, `resolver` chooses, and `locking` gives the choice its
hashes. None of a package runs here: a source distribution is built in the sandbox.
"""
