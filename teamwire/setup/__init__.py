"""What setting up is built on: the team file, and how a home is planned, compared and edited."""
