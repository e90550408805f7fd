"""Discord, through its REST API."""
