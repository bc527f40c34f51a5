"""What the events of a sandbox mean."""
