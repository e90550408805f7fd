"""One message's way out, through the sender, and its way in, through the guard."""
