"""From the facts of all files to what names mean, what calls what, and when it runs."""
