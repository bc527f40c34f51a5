"""For authors: rewriting risky calls that have a safe equivalent. The code is never run."""
