"""The operator's side of each host."""
