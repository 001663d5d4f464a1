"""The iris-mpc command. Each module named in PANELS has an `app`, and imports heavy things inside its commands."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from iris_mpc.cli.output import INTERRUPTED, complain
from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError

PANELS = {  # the parts of --help, in order, and the modules whose commands each lists
    "Trying it out": ("demo", "trial"),
    "Clients": ("people", "reading", "rescreen", "stats", "seal", "receipts", "status"),
    "Without a cluster": ("compare", "evaluate", "bench", "plan", "synth"),
    "Running a party": ("serve", "config"),
    "Looking after the data": ("commands", "organisation", "maintenance", "backups", "migrate"),
    "Setting up a cluster": ("setup", "access"),
}
_OBJECTS_OF_A_START = 100_000


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_options)
    for panel, modules in PANELS.items():
        for name in modules:
            commands = import_module(f"{__name__}.{name}").app
            for entry in (*commands.registered_commands, *commands.registered_groups):
                entry.rich_help_panel = panel
            app.add_typer(commands)
    return app


def main() -> None:
    _spare_needless_work()
    try:
        sys.exit(build_app()(prog_name="iris-mpc", standalone_mode=False))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(INTERRUPTED)
    except typer.TyperException as error:
        if message := error.format_message():  # empty when the help has been shown instead
            complain(f"{message} (see --help)")
        sys.exit(error.exit_code)
    except IrisMpcError as error:
        complain(error)
        sys.exit(3 if isinstance(error, UnreachableError) else 2 if isinstance(error, ConfigError) else 1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(2)


def _spare_needless_work() -> None:
    """Together these would be over a fifth of a short command's time."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would search every installed package for some
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # NumPy's idle threads would spin for 2^28 cycles
    atexit.register(gc.freeze)  # the last collection
    usual = gc.get_threshold()

    def collect_as_usual(*_: object) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(collect_as_usual)

    gc.set_threshold(_OBJECTS_OF_A_START)  # the collections while the libraries load, which find next to nothing
    gc.callbacks.append(collect_as_usual)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"iris-mpc {version('iris-mpc')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Three independent parties check iris codes for duplicates without any of them seeing one."""
