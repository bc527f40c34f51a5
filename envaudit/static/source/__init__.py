"""The source analysis. `docs/source-analysis.md` says what it follows, and how it is built."""

from envaudit.static.source.analysis import SourceAnalysis, analyse_source

__all__ = ["SourceAnalysis", "analyse_source"]
