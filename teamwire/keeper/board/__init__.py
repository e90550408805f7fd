"""Tasks as people see them: cards, `/team status`, cancels and task files."""
