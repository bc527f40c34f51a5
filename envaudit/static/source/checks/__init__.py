"""The source rules: each looks closely at the few places where the call graph saw something."""
