"""The keeper, which runs beside each agent. It knows no host and no platform."""
