"""envaudit measured beside other scanners. Run `python -m benchmarks --help`."""
