"""gVisor's trace points: what we subscribe to, and how packets become events."""
