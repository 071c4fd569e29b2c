"""The list of commands, and what they all share: errors as one line, and progress bars on a terminal."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from tsindex import progress
from tsindex.cli import compile, demo, forecast, load, models, monitoring, output, refresh, search, server
from tsindex.cli.options import connection_options
from tsindex.errors import TsindexError

# Help lists the commands in this order.
_COMMANDS = [
    demo.demo,
    load.load,
    search.index,
    search.search,
    search.discords,
    search.motifs,
    search.pattern,
    models.learn,
    models.model,
    forecast.forecast,
    forecast.backtest,
    forecast.coefficients,
    monitoring.incidents,
    monitoring.acknowledge,
    monitoring.mute,
    monitoring.unmute,
    monitoring.alerts,
    monitoring.episodes,
    monitoring.event,
    refresh.refresh,
    refresh.serve,
    refresh.status,
    server.install,
    server.uninstall,
    server.grant,
    server.revoke,
    server.psql,
    server.server,
    compile.compile_kernels,
]


class _MainGroup(click.Group):
    """Lists its commands in the order given, and reports every error as one line with the right exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, args: Sequence[str] | None = None, *more: Any, **extra: Any) -> NoReturn:
        if args is None:
            # The process is ours and is short. Garbage collection would mostly walk the objects that imports made.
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
    "tsindex",
    cls=_MainGroup,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="tsindex")
@connection_options
@click.pass_context
def main(context: click.Context, /, **connection: Any) -> None:
    """Exact DTW search and network forecasts over a PostgreSQL table. Start with `tsindex demo`."""
    context.obj = connection
    context.with_resource(warnings.catch_warnings())
    warnings.filterwarnings("always", category=UserWarning, module="tsindex")
    warnings.showwarning = lambda message, *_, **__: output.note(f"warning: {message}")
    if sys.stderr.isatty():
        context.with_resource(progress.show_progress())
