"""What `apply` puts in an agent's home, and how `remove` takes it out again."""
