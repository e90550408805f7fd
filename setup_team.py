#!/usr/bin/env python3
"""Set up and look after a team. Installed as a package, `teamwire` is the same command."""

import sys

from teamwire.operator.cli import main

if __name__ == "__main__":
    sys.exit(main())
