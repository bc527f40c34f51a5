"""From a finished run to findings, gaps and the summary in the report."""
