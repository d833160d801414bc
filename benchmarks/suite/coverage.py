"""Which jobs there are, and whether any command or export lacks one."""

import click

import snnkit
from snnkit.cli import main
from suite.commands import COMMANDS
from suite.functions import FUNCTIONS

NAMES = [*(f"snnkit {name}" for name in COMMANDS), *FUNCTIONS]
UNTIMED = {"snnkit data download": "needs the network", "SnnkitError": "does no work"}


def commands(command=main, name="snnkit"):
    if not isinstance(command, click.Group):
        yield name
        return
    context = click.Context(command)
    for word in command.list_commands(context):
        yield from commands(command.get_command(context, word), f"{name} {word}")


def missing():
    """A class counts as timed if one of its methods is."""
    covered = {*UNTIMED, *NAMES, *(name.partition(".")[0] for name in FUNCTIONS)}
    return [name for name in (*commands(), *snnkit.__all__) if name not in covered]
