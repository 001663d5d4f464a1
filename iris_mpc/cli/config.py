"""Looking a party over before it runs, or while it does."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from iris_mpc.cli import output
from iris_mpc.cli.output import printable
from iris_mpc.cli.rows import AsCsv, RowPrinter, choose_form
from iris_mpc.cli.serve import PartyFile, read_settings

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Check or show a party's settings.")
app.add_typer(group, name="config")

_VALUE_COLUMN = 24


@group.command()
def check(config: PartyFile) -> None:
    """Check the settings, the cluster file, the key and the certificate, without starting anything."""
    from iris_mpc.config.certificate import Certificate

    settings = read_settings(config)
    Certificate.load(settings)
    notes = [f"{name} in the file is overridden by {settings.source(name)}" for name in settings.origin.overridden]
    for name in settings.departures():
        notes.append(f"{name} is not the cluster file's; the other two parties must set it too")
    if not settings.clients:
        notes.append("no client has access yet")
    for note in notes:
        print(f"note: {printable(note)}")
    party = output.name_parties(f"party {settings.party}")
    print(f"{printable(config)} is valid: {party} of the cluster {settings.cluster.fingerprint}")


@group.command()
def show(
    config: PartyFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: AsCsv = False,
) -> None:
    """Print every setting, and where its value comes from. Secrets are hidden."""
    settings = read_settings(config)
    values = settings.flat()
    if choose_form(as_json, as_csv) == "csv":
        RowPrinter("csv").add(
            {
                "setting": name,
                "value": value if type(value) in (int, float, bool) else settings.shown(name).strip('"'),
                "source": settings.source(name),
            }
            for name, value in values.items()
        )
        return
    if as_json:
        table = {name: {"value": value, "source": settings.source(name)} for name, value in values.items()}
        print(json.dumps(table, indent=2, default=str))
        return
    width = max(map(len, values))
    for name in values:
        print(printable(f"{name:<{width}} = {settings.shown(name):<{_VALUE_COLUMN}}  # {settings.source(name)}"))


@app.command()
def doctor(config: PartyFile) -> None:
    """Examine this party's certificate, GPU, kernels, memory, disk, peers and AWS rights. Exits 1 on a failure."""
    from iris_mpc.admin.doctor import Diagnosis, examine
    from iris_mpc.upstream.intakes import try_aws

    settings, failed = read_settings(config), False

    def findings() -> Iterator[Diagnosis]:
        yield from examine(settings)
        yield from (Diagnosis(level, "aws", text) for level, text in try_aws(settings))

    for finding in findings():
        label = typer.style(f"{finding.level:<4}", fg={"ok": "green", "warn": "yellow", "fail": "red"}[finding.level])
        subject, text = (printable(output.name_parties(words)) for words in (finding.subject, finding.text))
        output.emit([f"{label}  {subject:<16}  {text}"])
        failed |= finding.level == "fail"
    raise typer.Exit(int(failed))
