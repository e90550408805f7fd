"""`report`: explains an exported chat. analysis.py runs each search for a kind of trouble."""
