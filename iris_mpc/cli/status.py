"""The command that asks the three parties how they are."""

import re
import sys
import time
from collections import defaultdict
from typing import Annotated

import typer

from iris_mpc.api import PartyStatus
from iris_mpc.cli.output import TextTable, emit, json_line, printable
from iris_mpc.cli.people import ClientFile
from iris_mpc.cli.rows import AsCsv, AsJson, RowPrinter, choose_form
from iris_mpc.cluster.names import party_label
from iris_mpc.errors import UnreachableError

app = typer.Typer()

POLL_S = 0.25
_HEADER = ("party", "state", "release", "people", "queued", "wants batch size", "transport", "device")


@app.command()
def status(
    config: ClientFile,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    timeout: Annotated[float, typer.Option(min=0, help="Wait up to this many seconds for all three to be ready.")] = 0,
) -> None:
    """Show the state of the three parties. Exits 0 only when all three are ready."""
    from iris_mpc.client import Client

    form = choose_form(as_json, as_csv)
    deadline = time.monotonic() + timeout
    with Client.from_config(config) as client:
        while not (cluster := client.status()).ready and time.monotonic() < deadline:
            time.sleep(POLL_S)
    if form == "json":
        emit([json_line(cluster)])
    else:
        RowPrinter(form, PartyStatus, TextTable(_HEADER), _row).add(cluster.parties)
    for warning in dict.fromkeys(warning for party in cluster.parties for warning in party.warnings):
        print(f"warning: {printable(warning)}", file=sys.stderr)
    for name in dict.fromkeys(name for party in cluster.parties for name in party.paused):
        print(
            f"warning: the searches of {printable(name)} are paused; an operator's `iris-mpc pauses` says why",
            file=sys.stderr,
        )
    if not cluster.ready:
        raise UnreachableError(f"the cluster is not ready: {_reasons(cluster.parties)}")
    if form == "table":
        counts = f"{cluster.people:,} {'person' if cluster.people == 1 else 'people'}, {cluster.db_len:,} serial ids"
        emit(["", f"Ready, with {counts} given out and a batch size of {cluster.batch_size}."])
        if interval := cluster.parties[0].checkpoint_interval:
            emit([f"A checkpoint is taken every {interval:,} {'batch' if interval == 1 else 'batches'}."])
        if departure := cluster.parties[0].departure:
            emit([f"{printable(departure)}."])
        emit([f"Waiting for a second operator: {printable(wish)}." for wish in cluster.parties[0].wishes])


def _reasons(parties: list[PartyStatus]) -> str:
    """Each once, since all three give the same when the cluster waits for its operators."""
    givers = defaultdict(list)
    for party in parties:
        if not party.ready:
            givers[party.reason].append(party_label(party.party, party.name))
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in givers.items())


def _row(party: PartyStatus) -> list[object]:
    is_named = party_label(party.party, party.name) != f"party {party.party}"
    who = f"{party.party} {party.name}" if is_named else party.party
    if not party.wanted_batch_size:
        return [who, "unreachable", *("-" for _ in _HEADER[2:])]
    state = "ready" if party.ready else "not ready"
    if party.refresh_left:
        state += f", {party.refresh_left:,} to refresh"
    wanted = f"{party.wanted_batch_size} ({party.batch_size_source})"
    device = re.sub(r", (because .*|as configured)", "", party.device)  # --json has the reason
    if party.shards > 1:
        device += f", {party.shards} shards"
    if party.resident_share < 1:
        device += f", {party.resident_share:.0%} resident"
    people = f"{party.people:,}" if party.ready else "-"  # it may not have loaded them yet
    return [who, state, party.version or "-", people, party.queued, wanted, party.transport or "-", device]
