"""Running any program in gVisor. A `SandboxSpec` says what is inside, and a `Session` runs it."""
