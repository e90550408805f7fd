"""What runs an agent's turns. Each host is one folder."""
