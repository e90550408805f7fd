"""Teamwire: AI agents that work as a team in a chat that people can watch."""

import sys

from teamwire.core.version import VERSION
from teamwire.moved import MovedModules

__version__ = VERSION

sys.meta_path.append(MovedModules())
