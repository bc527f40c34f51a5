"""The only code that runs inside the sandbox.

It is copied in under another name, so it uses relative imports and the standard library alone. It
keeps to Python 3.8, because `--python` may name an old interpreter. It shares a process with the
submission, so the host does not trust what it says.
"""
