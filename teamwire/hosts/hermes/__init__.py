"""Hermes: its homes, its gateways and its services."""
