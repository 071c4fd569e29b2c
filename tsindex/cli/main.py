"""The list of commands, and what they all share: errors as one line, and progress bars on a terminal."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from tsindex import progress
from tsindex.cli import output
from tsindex.cli.options import connection_options
from tsindex.errors import TsindexError

# Each command's module in tsindex.cli, which has a click command of that name. Help lists them in this order.
_COMMANDS = {
    "demo": "demo",
    "load": "load",
    "index": "index",
    "search": "search",
    "learn": "learn",
    "model": "model",
    "forecast": "forecast",
    "backtest": "forecast",
    "alerts": "alerts",
    "episodes": "alerts",
    "event": "event",
    "refresh": "refresh",
    "status": "refresh",
    "install": "install",
    "uninstall": "install",
    "psql": "server",
    "server": "server",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"tsindex.cli.{_COMMANDS[cmd_name]}"), cmd_name)
        return command

    def main(self, args: Sequence[str] | None = None, *more: Any, **extra: Any) -> NoReturn:
        if args is None:  # a process of our own, in which collecting would mostly walk the objects of imports
            gc.set_threshold(500_000)
            atexit.register(gc.freeze)
        try:
            sys.exit(super().main(args, *more, **{**extra, "standalone_mode": False}))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            message = error.format_message().rstrip(".")
            context = getattr(error, "ctx", None)
            hint = f"; see `{context.command_path} --help`" if context else ""
            _fail(message[:1].lower() + message[1:] + hint, error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
        except TsindexError as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"{error.strerror.lower()}: {error.filename!r}" if error.strerror and error.filename else str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    output.note(f"error: {message}")
    sys.exit(status)


@click.group(
    "tsindex", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="tsindex")
@connection_options
@click.pass_context
def main(context: click.Context, /, **connection: Any) -> None:
    """Exact DTW search and network forecasts over a PostgreSQL table. Start with `tsindex demo`."""
    context.obj = connection
    if sys.stderr.isatty():
        context.with_resource(progress.shown_by(output.ProgressBars().task))
