"""What a person is told, and in what order. The terminal, Markdown and HTML formats lay it out.

The strings here still hold raw submitted text. Each format makes them inert as it writes them.
"""
