"""The command lines. tools/build_scripts.py joins each into the top-level file of its name."""
