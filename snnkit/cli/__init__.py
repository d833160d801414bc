"""The `snnkit` command. Each command parses its arguments, calls the library and prints.

Commands import the library inside their functions, so that `--help` is quick.
"""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from snnkit.cli.group import LazyGroup
from snnkit.cli.output import print_message
from snnkit.errors import SnnkitError, SnnkitWarning

COMMANDS = (
    "demo",
    "convert",
    "train",
    "recipes",
    "evaluate",
    "verify",
    "deploy",
    "robustness",
    "faults",
    "search",
    "compress",
    "inspect",
    "export",
    "filter",
    "attack",
    "data",
)
"""Each is the function of that name in the module of that name."""


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a service, a scheduler or `timeout` presses Ctrl-C."""


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """By default it would leave scratch files behind, and lose a live stream's outputs."""

    def end(*_: object) -> NoReturn:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():  # which alone has signals
        yield
        return
    previous = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Commands(LazyGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _ending_on_sigterm(), warnings.catch_warnings():
                warnings.simplefilter("default", SnnkitWarning)
                warnings.showwarning = lambda message, *_, **__: print_message("Warning", message)
                return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly on this one
            raise
        except OSError as error:  # the library names its own files, so this is mostly stdout
            print_message("Error", error)
            with suppress(OSError):
                sys.stdout.close()  # or Python would try it again on leaving
            ctx.exit(1)
        except SnnkitError as error:
            print_message("Error", error)
            ctx.exit(1)
        except MemoryError:
            print_message("Error", "out of memory")
            ctx.exit(1)
        except _Terminated:
            print_message("Error", "terminated")
            ctx.exit(128 + signal.SIGTERM)
        except KeyboardInterrupt:
            print_message("Error", "interrupted")
            ctx.exit(128 + signal.SIGINT)  # as shells report an end by a signal


@click.group(
    "snnkit",
    cls=_Commands,
    package=__name__,
    names=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="snnkit")
def main() -> None:
    """From a trained DNN or event-camera data to a spiking network for Loihi 2, through Lava."""
