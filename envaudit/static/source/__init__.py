"""The source analysis. `docs/source-analysis.md` says what it follows, and how it is built."""
