"""The iris-mpc command. Each module named in MODULES has an `app`, and imports heavy things inside its commands."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from iris_mpc.cli.output import complain
from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError

MODULES: list[str] = [
    # In the order of --help.
    "trial",
    "serve",
]


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_options)
    for name in MODULES:
        app.add_typer(import_module(f"{__name__}.{name}").app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="iris-mpc")
    except (IrisMpcError, OSError) as error:
        complain(error)
        sys.exit(exit_status(error))


def exit_status(error: Exception) -> int:
    if isinstance(error, UnreachableError):
        return 3
    return 2 if isinstance(error, ConfigError | OSError) else 1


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
