"""Running one party."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from iris_mpc.cli import output
from iris_mpc.cli.output import printable
from iris_mpc.errors import ConfigError, UnreachableError

if TYPE_CHECKING:
    from iris_mpc.config.settings import Settings

app = typer.Typer()


def _default_file() -> Path:
    from iris_mpc.config.sources import default_file

    return default_file()


PartyFile = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        envvar="IRIS_MPC_CONFIG",
        metavar="FILE",
        default_factory=_default_file,
        show_default=False,
        help="The party's settings file. By default ./party.toml, or if there is none, only IRIS_MPC_ variables.",
    ),
]


def read_settings(config: Path, **flags: object) -> "Settings":
    """`load_settings`, imported only when a command needs it, since that would slow the start of every other."""
    from iris_mpc.cluster.names import with_names
    from iris_mpc.config.settings import load_settings

    settings = load_settings(config, **flags)
    output.name_parties = lambda text: with_names(text, settings.cluster)
    return settings


@app.command()
def serve(
    config: PartyFile,
    batch_size: Annotated[int | None, typer.Option(help="The most requests in a batch.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    log_level: Annotated[str | None, typer.Option(help="debug, info, warning or error.")] = None,
    shard: Annotated[
        int | None, typer.Option(help="Run only this shard, as torchrun's RANK does. Shard 0 has the API.")
    ] = None,
    stop_with_stdin: Annotated[bool, typer.Option("--stop-with-stdin", hidden=True)] = False,
) -> None:
    """Run one party. SIGHUP reloads its settings; SIGTERM finishes the batch and exits."""
    early: list[int] = []
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: early.append(number))

    from iris_mpc.gallery.remote.rank import find_rank

    settings = read_settings(config, batch_size=batch_size, device=device, log_level=log_level)
    rank = find_rank(settings, shard, os.environ)
    if rank.number:
        from iris_mpc.service.shard_process import serve_shard

        serve_shard(settings, rank, early, stop_with_stdin)
        return

    from iris_mpc.service.party_process import PartyProcess
    from iris_mpc.upstream.intakes import extension

    PartyProcess(settings, extension(settings), rank).run(early, stop_with_stdin)


@app.command()
def reload(config: PartyFile) -> None:
    """Have a running party read its settings again, and print what changed."""
    from iris_mpc.service import control

    try:
        settings = read_settings(config)
    except ConfigError as error:
        raise ConfigError(f"the old settings stay: {error}") from None
    try:
        report = control.call(settings, "reload")
    except UnreachableError as error:
        raise UnreachableError(f"{error} (a new data_dir needs a restart)") from None
    if not report["changed"]:
        print("nothing changed")
    print_reload_report(report)


def print_reload_report(report: Mapping[str, Sequence[str]]) -> None:
    for key, lines in report.items():
        for line in lines:
            print(f"{key.replace('_', ' ')}: {printable(output.name_parties(line))}")


@app.command()
def metrics(config: PartyFile) -> None:
    """Print a running party's exact metrics. Its monitoring port gives some of them only coarsely."""
    from iris_mpc.service import control

    output.write(control.call(read_settings(config), "metrics"))
