"""The commands for an organisation that leaves. Each takes two operators, and goes on in the background."""

import shlex
from typing import TYPE_CHECKING, Annotated, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from iris_mpc.api import MAX_REFERENCE_LEN
from iris_mpc.config.tables import CLIENT_NAME
from iris_mpc.errors import ConfigError
from iris_mpc.gallery.index import Index
from iris_mpc.party.commands.command import Command
from iris_mpc.party.history.operators_trail import operators_row, with_trail
from iris_mpc.party.history.write import Write
from iris_mpc.store.progress import Departure
from iris_mpc.store.records import Head

if TYPE_CHECKING:  # the ports import this module, and must open before the heavy libraries have loaded
    from iris_mpc.party.batch.pipeline import Conditions

_Name = Annotated[str, Meta(pattern=CLIENT_NAME.replace("$", r"\Z"))]
_Prefix = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z", max_length=64)]


class Organisations(Struct, frozen=True):
    """What an operator is shown before agreeing, and while waiting."""

    people: dict[str, int]  # of each organisation that has people or records
    departure: Departure | None


def describe_departure(departure: Departure) -> str:
    what = (
        f"Handing {departure.organisation} over to {departure.heir}"
        if departure.heir
        else f"Erasing {departure.organisation}"
    )
    return f"{what}: {departure.done:,} of {max(departure.done, departure.people):,} people done"


class _Leaving(Command, frozen=True):
    needs_everybody: ClassVar[bool] = True

    organisation: _Name

    def takes_two(self, head: Head, party: int) -> bool:
        return True

    def check(self, index: Index) -> None:
        if self.organisation not in (known := index.organisations()):
            raise ConfigError(unknown_organisation(self.organisation, known))

    def _begin(self, departure: Departure, kind: str, head: Head, conditions: "Conditions") -> Write:
        if head.departure and head.departure.running:
            raise ConfigError(f"one organisation leaves at a time. {describe_departure(head.departure)}")
        write = Write(replace(head, departure=departure))
        return with_trail(write, conditions.time, [operators_row(self.organisation, kind, "started")])


def unknown_organisation(name: str, known: dict[str, int]) -> str:
    others = f"those that have some are {', '.join(known)}" if known else "nor has any other"
    return f"organisation {name!r} has no people or records in this cluster: {others}"


class EraseOrganisation(_Leaving, frozen=True, tag="erase-organisation"):
    """Erases all of an organisation's people, with their findings, and its refused records."""

    def write(self, head: Head, party: int, conditions: "Conditions") -> Write:
        return self._begin(Departure(organisation=self.organisation), "erase_organisation", head, conditions)

    def describe(self) -> str:
        return f"organisation erase {self.organisation}"


class HandOver(_Leaving, frozen=True, tag="hand-over"):
    """Gives all of an organisation's people, findings and refused records to another."""

    to: _Name
    prefix: _Prefix = ""

    def check(self, index: Index) -> None:
        super().check(index)
        if self.to == self.organisation:
            raise ConfigError(f"{self.to} cannot be handed over to itself")
        references = [self.prefix + reference for reference in index.references_of(self.organisation)]
        if long := sum(len(reference.encode()) > MAX_REFERENCE_LEN for reference in references):
            raise ConfigError(f"with that prefix, {long:,} references would be over {MAX_REFERENCE_LEN} bytes long")
        if taken := len(index.references_of(self.to).intersection(references)):
            raise ConfigError(
                f"{self.to} already uses {taken:,} of the references that it would get, for its own people or refused "
                f"records: keep them apart with {'another' if self.prefix else 'a'} --prefix"
            )

    def write(self, head: Head, party: int, conditions: "Conditions") -> Write:
        if conditions.full:
            raise ConfigError(f"a hand-over needs room, and the disk or database of party {conditions.full[0]} is full")
        departure = Departure(organisation=self.organisation, heir=self.to, prefix=self.prefix)
        return self._begin(departure, "hand_over", head, conditions)

    def describe(self) -> str:
        prefix = f" --prefix={shlex.quote(self.prefix)}" if self.prefix else ""
        return f"organisation hand-over {self.organisation} --to {self.to}{prefix}"
