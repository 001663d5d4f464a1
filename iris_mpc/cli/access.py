"""Giving clients access. A client makes its own tokens, and the operators learn only their hashes."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from iris_mpc.cli.output import print_table, printable
from iris_mpc.cli.serve import PartyFile, print_reload_report, read_settings
from iris_mpc.cli.setup import ClusterFile
from iris_mpc.errors import ConfigError, UnreachableError

app = typer.Typer()
client = typer.Typer(no_args_is_help=True, help="Make a client's credentials, and grant or revoke its access.")
app.add_typer(client, name="client")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The client's name, the same at all three parties.")]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="Where to write the secret client file.")]

_RIGHTS = "enroll, check, verify, update, delete, import, replace, adjudicate, list, audit and administer"
_RELOAD_TIMEOUT_S = 30


@client.command()
def new(
    name: Name,
    organisation: Annotated[str | None, typer.Option(help="The organisation that it asks to belong to.")] = None,
    rights: Annotated[str, typer.Option(help=f"What it asks for, of {_RIGHTS}.")] = "enroll,check,verify",
    cluster: ClusterFile = Path("cluster.toml"),
    out: Out = Path("client.toml"),
) -> None:
    """For the client's owner: write its credentials, and a public card to send to the operators."""
    _write_client(name, cluster, out, {"organisation": organisation, "rights": tuple(_rights(rights))})


@client.command()
def renew(old: Annotated[Path, typer.Argument(metavar="FILE", help="The current client file.")], out: Out) -> None:
    """For the client's owner: write a copy of its credentials with new tokens, and a card for them."""
    from iris_mpc.client.config import ClientConfig

    config = ClientConfig.load(old)
    _write_client(config.name, Path(config.cluster_file), out, {}, binding_key=config.binding_key)


@client.command()
def add(
    clients: Annotated[list[str], typer.Argument(metavar="CARD... | NAME", help="Clients' cards, or one's name.")],
    config: PartyFile,
    organisation: Annotated[
        list[str] | None, typer.Option(help="Needed for every new client after the first. Once, or once for each card.")
    ] = None,
    allow: Annotated[
        str, typer.Option(metavar="RIGHTS", help="Rights that cards may ask for, beside enroll, check and verify.")
    ] = "",
    rights: Annotated[str | None, typer.Option(help=f"Give these, whatever a card asks for. Of {_RIGHTS}.")] = None,
    renewed: Annotated[
        list[str] | None, typer.Option("--renew", metavar="NAME", help="Let a card add a token to this client.")
    ] = None,
    token_sha256: Annotated[str | None, typer.Option(help="With a NAME: the hash that its owner has sent.")] = None,
    requests_per_hour: Annotated[int | None, typer.Option(help="The rate at which its budget refills.")] = None,
    burst: Annotated[int | None, typer.Option(help="The most requests that its budget saves up.")] = None,
) -> None:
    """For an operator: let clients in, or give one a further token, other rights or another budget."""
    from iris_mpc.admin import grants
    from iris_mpc.client.card import ClientCard

    settings = read_settings(config)
    given = None if rights is None else _words(rights)
    approval = grants.Approval(organisation or (), given, _rights(allow), renewed or ())
    fingerprints = {}
    if len(clients) == 1 and _is_name(clients[0]) and (token_sha256 or not _is_card(clients[0], settings.clients)):
        changes = grants.grant_by_name(settings, clients[0], token_sha256, approval)
    elif token_sha256:
        raise ConfigError("--token-sha256 goes with one client's name, of letters, digits, - and _; a card has its own")
    else:
        cards = [ClientCard.load(Path(path)) for path in clients]
        changes = grants.grant_cards(settings, cards, approval)
        fingerprints = {card.name: card.fingerprint for card in cards}
    budget = {"requests_per_hour": requests_per_hour, "burst": burst}
    budget = {key: value for key, value in budget.items() if value is not None}
    _edit_clients(config, {name: table | budget for name, table in changes.items()})
    granted = read_settings(config).clients
    print_table(
        ("client", "organisation", "rights", "card"),
        [
            (name, granted[name].organisation, ",".join(granted[name].rights), fingerprints.get(name, "-"))
            for name in changes
        ],
    )
    _apply(config)


@client.command()
def remove(
    name: Name,
    config: PartyFile,
    old_tokens: Annotated[bool, typer.Option("--old-tokens", help="Revoke only all but its newest token.")] = False,
) -> None:
    """For an operator: revoke a client's access."""
    known = read_settings(config).clients.get(name)
    if not known:
        raise ConfigError(f"{config} has no client named {name!r}")
    _edit_clients(config, {name: {"token_sha256": [known.token_sha256[-1]]} if old_tokens else None})
    _apply(config)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _rights(text: str) -> list[str]:
    from iris_mpc.config.tables import Right

    if unknown := [word for word in _words(text) if word not in get_args(Right)]:
        raise ConfigError(f"{unknown[0]!r} is not a right; they are {', '.join(get_args(Right))}")
    return _words(text)


def _is_name(word: str) -> bool:
    from iris_mpc.config.tables import CLIENT_NAME

    return bool(re.fullmatch(CLIENT_NAME, word))


def _is_card(word: str, clients: Mapping[str, object]) -> bool:
    """For a word that could be a name as well as a file's."""
    return word not in clients and Path(word).is_file()


def _edit_clients(config: Path, changes: Mapping[str, dict[str, Any] | None]) -> None:
    from iris_mpc.config import files

    settings = read_settings(config)
    for name in changes:
        if (source := settings.source(f"clients.{name}.token_sha256")) not in (config.name, "default"):
            raise ConfigError(f"client {name} is set by {source}, so change it there")
    files.edit_toml(config, {"clients": changes}, check=read_settings)


def _apply(config: Path) -> None:
    """Has the running party reload, and shows whatever else that has picked up from its files."""
    from iris_mpc.service import control

    changed = f"Changed {printable(config)}"
    try:
        report = control.call(read_settings(config), "reload", None, _RELOAD_TIMEOUT_S)
    except (UnreachableError, PermissionError) as error:
        print(f"{changed}, but {printable(error)}. It applies at the next start or `iris-mpc reload`.")
        return
    except ConfigError as error:
        raise ConfigError(f"{config} is changed, but the running party has not taken it: {error}") from None
    print(f"{changed}, and the running party has taken it.")
    print_reload_report(report | {"changed": [line for line in report["changed"] if not line.startswith("clients.")]})


def _write_client(name: str, cluster_file: Path, out: Path, asked: dict[str, Any], **kept: str) -> None:
    from iris_mpc.client.card import SUFFIX, ClientCard
    from iris_mpc.client.config import new_client
    from iris_mpc.cluster.file import Cluster
    from iris_mpc.config import files

    for what, word in (("a client's", name), ("an organisation's", asked.get("organisation"))):
        if word is not None and not _is_name(word):
            raise ConfigError(f"{what} name has up to 64 letters, digits, - and _, and starts with a letter or digit")
    if out.name.endswith(SUFFIX):
        raise ConfigError(f"--out names the secret file, so it must not end in {SUFFIX}")
    cluster, card_file = Cluster.load(cluster_file), out.with_name(name + SUFFIX)
    files.refuse_existing([out])
    text, (first, second, third) = new_client(name, os.path.relpath(cluster_file.resolve(), out.resolve().parent))
    card = ClientCard(name=name, cluster=cluster.id, token_sha256=(first, second, third), **asked)
    files.write(out, text)
    files.edit_toml(out, kept)
    files.write(card_file, card.dump(), files.PUBLIC)
    print(f"Wrote {printable(out)}. Keep it secret.")
    print(f"Send {printable(card_file)} to the three operators. Its fingerprint is {card.fingerprint}. Each runs:")
    option = f"--renew {name}" if kept else f"--organisation {card.organisation or 'NAME'}"
    print(f"  iris-mpc client add {card_file.name} {option} --config party.toml")
    print("Without the card, each needs their own line, and for a new client --organisation and --rights:")
    for party, digest in zip(cluster.parties, card.token_sha256, strict=True):
        print(f"{party.name}: iris-mpc client add {name} --token-sha256 {digest}")
