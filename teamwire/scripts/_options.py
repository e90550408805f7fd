"""The options that every script of a team has."""

import argparse


def add_team_options(parser: argparse.ArgumentParser, version: str) -> None:
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else agents.env beside this script"
    )
    parser.add_argument("--as", dest="me", metavar="NAME", help="stands in for AGENT_NAME")
    parser.add_argument("--version", action="version", version=version)
