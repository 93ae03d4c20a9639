"""The command line. Heavy imports wait until a command needs them."""

from jaxbench.cli.shell import main

__all__ = ["main"]
