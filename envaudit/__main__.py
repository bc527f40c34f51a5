"""`python -m envaudit`."""

import sys

if __name__ == "__main__":
    # Python put the working folder first on the path, and a submission's click.py may be in it.
    if not sys.flags.safe_path:
        del sys.path[0]

    from envaudit.cli import main

    main()
