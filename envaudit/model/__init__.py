"""The types that the stages share. They are immutable and import nothing else of envaudit."""
