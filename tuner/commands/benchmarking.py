"""`bench` and `compare`."""

import typer

commands = typer.Typer()
