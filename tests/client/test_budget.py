"""The client against a party that keeps a real budget."""

import pytest

from iris_mpc import Client, Person
from iris_mpc.client import UnreachableError
from iris_mpc.client import parties as parties_module
from iris_mpc.config.tables import ClientSettings
from iris_mpc.service.http.access import Access
from iris_mpc.service.http.errors import HttpError
from tests.support.mock_parties import answer
from tests.support.samples import eyes

EYES = eyes(1)


def limit(party, monkeypatch, **budget):
    """Returns the sizes of the submissions that the party has let through."""
    monkeypatch.setattr(parties_module, "LONGEST_PAUSE_S", 0.01)
    client = ClientSettings(token_sha256=("0" * 64,), rights=("check",), **budget)
    access, taken = Access(type("Settings", (), {"clients": {"c": client}})), []

    def charged(call):
        size = len(party.submissions[-1].requests)
        try:
            access.charge("c", size)
        except HttpError as error:
            wait = {"Retry_After": error.headers["Retry-After"]} if error.headers else {}
            call.reply(error.status_code, {"error": error.detail, "max_requests": error.max_requests}, **wait)
        else:
            taken.append(size)
            answer(call)

    party.script = [charged] * 50
    return taken


def people(count):
    return [Person(*EYES, request_id=str(i)) if i != 30 else Person(None, None, request_id="30") for i in range(count)]


def test_a_load_larger_than_the_burst_completes_in_order(parties, client, monkeypatch):
    taken = limit(parties[1], monkeypatch, burst=20)
    results = list(client.check_many(people(81)))
    assert [result.request_id for result in results] == list(map(str, range(81)))
    assert (max(taken), sum(taken), results[30].status) == (20, 80, "rejected")


def test_exactly_the_burst_gets_through_a_slow_budget_and_its_results_are_delivered(parties, monkeypatch):
    taken, results = limit(parties[1], monkeypatch, burst=20, requests_per_hour=1), []
    with Client.from_config(parties.config, timeout=20) as client:
        client.check(*EYES)
        with pytest.raises(UnreachableError, match="over its budget"):
            for group in client.stream("check", people(80)):
                results += group
    assert (sum(taken), len(results)) == (20, 19)
