"""The board: every task as one keeper sees it, and the cards, status and files drawn from that."""
