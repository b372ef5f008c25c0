"""Entry point of the `tigersynth` program: process setup, and one-line error reporting."""

import gc
import signal
import sys
import warnings
from typing import NoReturn

import click

from synth.common.errors import TigersynthError

# Importing these modules registers their commands with `cli`.
from tigersynth.commands import (  # noqa: F401
    captures,
    catalogue,
    diagnostics,
    review,
    survey,
    synthesis,
    training,
)
from tigersynth.commands.common import cli
from tigersynth.process import configure_logging

# Importing torch and timm allocates millions of objects. With the default threshold, the garbage
# collections that this triggers take more than a second.
GC_ALLOCATION_THRESHOLD = 200_000
SIGNAL_EXIT_STATUS_BASE = 128


class TerminationRequest(BaseException):
    """Raised on SIGTERM, so that the stack unwinds as it does on KeyboardInterrupt."""


def main() -> None:
    """Run the command in `sys.argv`, and report any user-correctable error as one line."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    signal.signal(signal.SIGTERM, _handle_sigterm)
    warnings.filterwarnings("ignore", module="PIL")  # reports already list unreadable images
    configure_logging()
    try:
        cli(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_after_signal("interrupted", signal.SIGINT)
    except TerminationRequest as error:
        _exit_after_signal(str(error), signal.SIGTERM)
    except (TigersynthError, OSError) as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        _exit_with_error(f"{error.name} is not installed. Run: tigersynth doctor")


def _handle_sigterm(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second SIGTERM must not interrupt cleanup
    raise TerminationRequest("stopped by SIGTERM")


def _exit_after_signal(message: str, signal_number: int) -> NoReturn:
    exit_status = SIGNAL_EXIT_STATUS_BASE + signal_number
    _exit_with_error(f"{message}. Repeat the command to resume", exit_status)


def _exit_with_error(message: str, exit_status: int = 1) -> NoReturn:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(exit_status)
