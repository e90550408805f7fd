"""The subcommands of setup_team.py that need only a file each."""
