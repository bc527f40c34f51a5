"""A run: a sandbox that the user's trainer or command drives, held to what was approved."""
