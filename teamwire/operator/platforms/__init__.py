"""The operator's side of each platform."""
