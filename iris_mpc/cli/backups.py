"""Backing a party up, restoring it, and reopening a restored cluster."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from iris_mpc.cli.output import emit, json_line, tell
from iris_mpc.cli.serve import PartyFile, read_settings
from iris_mpc.errors import ConfigError, UnreachableError

if TYPE_CHECKING:
    from iris_mpc.config.settings import Settings

app = typer.Typer()


@app.command()
def backup(
    config: PartyFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file, which must be new.")],
) -> None:
    """Copy one party's store to a private file. The party may be serving."""
    from iris_mpc.admin.backups import back_up

    header = back_up(read_settings(config), output)
    emit([json_line({"party": header.party, "batch": header.head.batch if header.head else 0})])


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup of this party.")],
    config: PartyFile,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store that is newer.")] = False,
) -> None:
    """Replace a stopped party's store with a backup."""
    from iris_mpc.admin.backups import restore_backup

    header = restore_backup(read_settings(config), file, overwrite=overwrite)
    batch = header.head.batch if header.head else 0
    tell(f"party {header.party} is restored to batch {batch}: start it, and `iris-mpc status` says what is left to do")


@app.command()
def reopen(
    config: PartyFile,
    erasures: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The trail, or receipts, as JSON Lines or CSV. It may be repeated."),
    ] = None,
    last_serial_id: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The highest serial id given out, if no trail shows it.")
    ] = None,
    cannot: Annotated[
        bool, typer.Option("--cannot", help="Go on although the erasures or the last serial id are not known.")
    ] = False,
) -> None:
    """Say what has happened since the backups from which the cluster was restored. All three operators must."""
    from iris_mpc.admin.erasures import MAX_SERIAL_ID, read_erasures
    from iris_mpc.admin.offline import state_aftermath
    from iris_mpc.store.records import Aftermath

    settings = read_settings(config)
    erased, highest, with_records = read_erasures(erasures or (), settings.cluster.id)
    if not cannot and not erasures:
        raise ConfigError("give --erasures FILE, or --cannot if people who were erased since may have to come back")
    if not cannot and highest is None and last_serial_id is None:
        raise ConfigError("no trail shows the last serial id: give --last-serial-id N, or --cannot if it is not known")
    if (db_len := max(highest or 0, last_serial_id or 0, *erased)) > MAX_SERIAL_ID:
        raise ConfigError(f"--last-serial-id can be {MAX_SERIAL_ID} at most")
    if _is_serving(settings):
        raise ConfigError("the cluster is serving, so there is nothing to reopen")
    state_aftermath(settings, Aftermath(tuple(sorted(erased)), db_len))
    tell(f"party {settings.party} names {len(erased)} erasures, and {db_len} as the last serial id")
    if with_records:
        tell(
            "The trail cannot name the refused records that were erased, so any erased since the backups are back. "
            f"Ask these organisations to delete theirs again: {', '.join(sorted(with_records))}"
        )


def _is_serving(settings: "Settings") -> bool:
    from iris_mpc.service import control

    with suppress(UnreachableError):
        return bool(control.call(settings, "status", timeout_s=10)["ready"])
    return False
