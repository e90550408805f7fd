"""The rules of a handoff. Nothing here uses a disk, a network or a clock."""
