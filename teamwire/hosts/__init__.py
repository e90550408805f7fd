"""The programs that agents run in. Nothing here imports the operator's code."""
