"""The queue for model calls, beyond rate_limit.py: accounts, providers' hints and Redis."""
