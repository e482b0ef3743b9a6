"""The `tabseq` command."""

from tabseq.cli.parser import app, main

__all__ = ["app", "main"]
