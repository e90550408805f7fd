"""Stand-ins for Telegram and Discord, which the demo and the tests share."""
