"""The chat services. Each is one folder, with a class for each role in `interface`."""
