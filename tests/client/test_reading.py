"""`list`, `duplicates` and `trail` against three real parties, in pages of a few rows."""

import asyncio
import csv
import io
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from iris_mpc import AsyncClient, Person
from iris_mpc.admin.erasures import read_erasures
from iris_mpc.cli import build_app
from iris_mpc.client import BrokenTrailError, ConfigError, DisagreementError, ForbiddenError
from iris_mpc.client.errors import TransientError
from iris_mpc.client.threads import run_blocking
from iris_mpc.config import files
from iris_mpc.config.settings import load_settings
from iris_mpc.iris import synthetic
from iris_mpc.party import pages
from iris_mpc.store.facts import TrailRecord, serial_key
from iris_mpc.store.records import pack
from tests.support.api_cluster import ApiCluster
from tests.support.damage import flip_entry, sql
from tests.support.offline import offline, recover, roll_back
from tests.support.postgres import postgres  # noqa: F401
from tests.support.thread_cluster import PARTIES, WIDTH

RNG = np.random.default_rng(16)
ODD_REFERENCES = ["=1+1", "007", 'Zoë, "the\nsecond"']


def stranger():
    return synthetic.person(RNG, WIDTH)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """North has serial ids 1 to 7 and south 8 to 19, under the same case numbers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "ROWS_PER_PAGE", 3)
        patch.setattr(pages, "SERIAL_IDS_PER_PAGE", 5)
        names = ["north", "south", "west"]
        with (
            ApiCluster(tmp_path_factory.mktemp("reading"), names) as cluster,
            cluster.client("north") as north,
            cluster.client("south") as south,
            cluster.client("west") as west,
        ):
            eyes = [stranger() for _ in range(19)]
            for client, people in ((north, eyes[:7]), (south, eyes[7:])):
                results = client.import_many(Person(*both, reference=f"c{n}") for n, both in enumerate(people, 1))
                assert {result.status for result in results} == {"enrolled"}
            yield SimpleNamespace(cluster=cluster, north=north, south=south, west=west, eyes=[None, *eyes])


def run(world, organisation, *arguments, stdin=None):
    config = ["--config", str(world.cluster.config(organisation))]
    return (
        CliRunner()
        .invoke(build_app(), [*arguments, *config, "--timeout", "60"], input=stdin, catch_exceptions=False)
        .stdout_bytes
    )


def serial_ids(rows):
    return [row.serial_id for row in rows]


@contextmanager
def lying(world, party, lie):
    """One party passes each of its pages, as JSON, through `lie`."""
    maker = world.cluster.apis[party]._pages

    async def page(*arguments):
        content = json.loads(await type(maker).page(maker, *arguments))
        lie(content, arguments[1])
        return json.dumps(content).encode()

    maker.page = page
    try:
        yield
    finally:
        del maker.page


def test_each_organisation_lists_its_own_people(world):
    assert [(row.serial_id, row.reference) for row in world.north.list()] == [(n, f"c{n}") for n in range(1, 8)]
    assert serial_ids(world.south.list()) == list(range(8, 20))
    assert list(world.west.list()) == list(world.north.list(reference="c12")) == []
    [row] = world.south.list(reference="c2")
    assert (row.serial_id, row.eyes, row.updated_at) == (9, "both", row.enrolled_at)
    assert abs(datetime.now(UTC) - row.enrolled_at) < timedelta(minutes=10)

    async def main():
        async with AsyncClient.from_config(world.cluster.config("north")) as client:
            return [row async for row in client.list()]

    assert asyncio.run(main()) == list(world.north.list())


def test_before_goes_by_the_last_update_and_reads_dates_as_utc(world):
    newest = max(row.updated_at for row in world.north.list())
    time.sleep(max(0, newest.timestamp() + 1.1 - time.time()))
    assert world.north.update(*world.eyes[2], 2).status == "updated"
    assert world.north.rename(3, "c3b").status == "renamed"
    [updated] = world.north.list(reference="c2")
    assert updated.enrolled_at <= newest < updated.updated_at
    naive = updated.updated_at.replace(tzinfo=None)
    for when in (updated.updated_at, naive, naive.isoformat(), f"{naive + timedelta(hours=3)}+03:00"):
        assert serial_ids(world.north.list(before=when)) == [1, 3, 4, 5, 6, 7]
    assert list(world.north.list(before=date(2020, 1, 1))) == []


@pytest.mark.parametrize(
    "options", [{"before": ""}, {"before": "31/01/2027"}, {"before": 5}, {"reference": ""}, {"reference": "x" * 129}]
)
def test_a_bad_filter_lists_nobody(world, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        world.north.list(**options)


def test_both_sides_see_a_duplicate_and_erasure_reaches_it(world):
    def seen(client):
        return [
            (d.serial_id, d.reference, d.matched_organisation, d.matched_serial_id, d.matched_reference, d.adjudicated)
            for d in client.duplicates()
        ]

    for number in range(4):  # more than a page, about one person
        assert world.west.enroll(*world.eyes[1], reference=f"w{number}").status == "duplicate"
    twin = world.west.enroll(*world.eyes[19], reference="twin", known_matches=[19]).serial_id
    assert world.south.enroll(*world.eyes[8], reference="again").status == "duplicate"
    refused = [(None, f"w{number}", "north", 1, None, False) for number in range(4)]
    assert seen(world.west) == [*refused, (twin, "twin", "south", 19, None, True)]
    assert seen(world.north) == [(1, "c1", "west", None, None, False)] * 4
    assert seen(world.south) == [(None, "again", "south", 8, "c1", False), (19, "c12", "west", twin, None, True)]
    assert run(world, "north", "duplicates").count(b"theirs was refused") == 4

    assert world.north.delete(1).status == world.west.delete(twin).status == "deleted"
    assert seen(world.west) == seen(world.north) == []
    assert len(seen(world.south)) == 1


@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_retention_is_list_into_delete_and_reopen_takes_the_output(world, form, tmp_path):
    stored = serial_ids(world.west.import_many(Person(*stranger(), reference=text) for text in ODD_REFERENCES))
    assert world.south.enroll(*world.eyes[10], known_matches=[10]).status == "enrolled"
    assert world.south.check(*world.eyes[10]).matched_serial_ids == [10, stored[-1] + 1]
    run(world, "west", "delete", "-", stdin=run(world, "west", "list", "--before", "2020-01-01", form))
    assert serial_ids(world.west.list()) == stored
    expired = run(world, "west", "list", "--before", "2999-01-01", form)
    run(world, "west", "delete", "-", "--receipts", str(tmp_path / "receipts"), stdin=expired)
    assert list(world.west.list()) == []

    (tmp_path / "trail").write_bytes(run(world, "north", "trail", form))
    erased, highest, _ = read_erasures([tmp_path / "trail"], world.north.cluster.id)
    alive = {*serial_ids(world.north.list()), *serial_ids(world.south.list())}
    assert (erased, highest) == ({*range(1, stored[-1] + 2)} - alive, stored[-1] + 1)
    assert read_erasures([tmp_path / "receipts"], world.north.cluster.id)[:2] == (set(stored), None)
    assert f"{len(alive)} people".encode() in run(world, "west", "status")
    world.south.delete(highest)


def test_the_trail_has_every_request_and_no_reference(world):
    before = list(world.west.trail())
    assert [(row.client, row.kind, row.serial_id) for row in before[:2]] == [("north", "import", n) for n in (1, 2)]
    time.sleep(max(0, before[-1].time.timestamp() + 1.1 - time.time()))
    world.south.check(*world.eyes[4], request_id="secret")
    world.south.delete(4)
    *_, check, delete = everything = list(world.west.trail())
    assert everything == [*before, check, delete]
    assert (check.organisation, check.status, check.matched_serial_ids) == ("south", "duplicate", [4])
    assert (delete.serial_id, delete.status, delete.error_code) == (4, "rejected", "unknown_person")
    assert list(world.west.trail(since=check.time)) == [check, delete]
    assert list(world.west.trail(since="2999-01-01")) == []
    assert [row.kind for row in world.west.trail(serial_id=4)] == ["import", "check", "delete"]
    rows = list(csv.DictReader(io.StringIO(run(world, "west", "trail", "--csv").decode("utf-8-sig"))))
    assert [*rows[0]][:7] == ["time", "client", "organisation", "kind", "serial_id", "status", "matched_serial_ids"]
    assert not {"secret", "c4"} & {cell for row in rows for cell in row.values()}


def test_each_listing_needs_its_right(world):
    access, settings = world.cluster.apis[1].intake.access, world.cluster.settings[1]
    try:
        for right, allowed, refused in (("list", "list duplicates", "trail"), ("audit", "trail", "list duplicates")):
            access.update(load_settings(world.cluster.directory / "party1.toml", clients={"west": {"rights": [right]}}))
            for name in allowed.split():
                list(getattr(world.west, name)())
            for name in refused.split():
                with pytest.raises(ForbiddenError):
                    next(getattr(world.west, name)())
    finally:
        access.update(settings)


def forge(page, _):
    for row in page["rows"]:
        row["reference"] = "forged"


def omit(page, _):
    del page["rows"][:1], page["keys"][:1]


def invent(page, _):
    page["rows"].append({**page["rows"][0], "serial_id": 1})
    page["keys"].append(serial_key(1).hex())


def end_early(page, _):
    page.update(rows=[], keys=[], end=None)


def crawl(page, query):
    page.update(rows=[], keys=[], end=query.after + "00")


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        (forge, "has changed"),
        (omit, "leaves out"),
        (invent, "has added"),
        (end_early, "leaves out"),
        (crawl, "shorter pages"),
        (lambda page, _: page.update(end=""), "malformed"),
    ],
)
def test_a_party_that_lies_is_named(world, lie, words):
    rows = world.north.list()
    with lying(world, 2, lie), pytest.raises(DisagreementError, match=f"party 2.* {words}"):
        next(rows)
    with pytest.raises(DisagreementError):
        next(rows)


def ask_one_party(client, party, path, body):
    return run_blocking(client._parties._endpoints[party].call(path, dict, body))


def test_one_operators_slip_shows_a_client_nothing_of_another_organisation(world):
    intake, right = world.cluster.apis[1].intake, world.cluster.settings[1]

    def with_clients(clients):
        intake.update(right.model_copy(update={"clients": clients}))

    before = list(world.north.list())
    try:
        with_clients(right.clients | {"north": right.clients["north"].model_copy(update={"organisation": "south"})})
        questions = {"list": b"{}", "duplicates": b"{}", "receipts": b'{"serial_ids": [8]}', "rescreen/progress": b""}
        for path, body in questions.items():
            with pytest.raises(ConfigError, match=r"disagree on the organisation of client north"):
                ask_one_party(world.north, 1, f"/v1/{path}", body)
        with_clients({"newcomer": right.clients["north"]})  # the other two have not added it
        with pytest.raises(TransientError, match="not yet confirmed"):
            ask_one_party(world.north, 1, "/v1/list", b"{}")
    finally:
        intake.update(right)
        world.north.check(*stranger())  # by the end of a batch, the peers have heard
    assert list(world.north.list()) == before


def test_a_key_with_a_line_break_is_a_malformed_query(world):
    with pytest.raises(ConfigError, match="malformed query"):
        ask_one_party(world.north, 0, "/v1/list", rb'{"after": "00\n"}')


def test_a_client_of_two_organisations_gets_no_rows(world):
    with (
        lying(world, 1, lambda page, _: page.update(organisation="south")),
        pytest.raises(DisagreementError, match=r"'south' at party 1"),
    ):
        next(world.north.list())


@contextmanager
def tampered(world, parties, position, change):
    """Changes one record of the trail in some stores, with a fitting checksum. None removes it, and bytes damage it."""
    store = world.cluster.members[0].party.store
    record = [record for page in store.fact_pages(TrailRecord, 100) for record in page][position]

    def put(party, stored):
        sql(world.cluster, party, "UPDATE facts SET kind = ?, record = ? WHERE key = ? AND kind IN ('trail', 'gone')",
            "trail" if stored else "gone", stored or b"", record.key)  # fmt: skip

    for party in parties:
        put(party, change(record))
    try:
        yield record
    finally:
        for party in parties:
            put(party, pack(record))


CHANGES = {
    "changed": lambda record: pack(replace(record, rows=b"\x90")),
    "removed": lambda record: None,
    "damaged": lambda record: pack(record)[:-1] + b"?",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("position", [0, 2, -1])
def test_a_change_to_the_trail_shows(world, position, change):
    whole, given = list(world.west.trail()), []
    with (
        tampered(world, [1], position, CHANGES[change]) as record,
        pytest.raises(BrokenTrailError, match=rf"party 1.* of batch {record.batch} "),
    ):
        given.extend(world.west.trail())
    assert given == whole
    with tampered(world, PARTIES, position, CHANGES[change]), pytest.raises(BrokenTrailError, match="or removed"):
        list(world.west.trail())


def test_the_parties_agree_while_writes_go_on_and_one_is_slow(world):
    done, renames = threading.Event(), []

    def write():
        while not done.is_set():
            renames.append(world.north.rename(5, f"name{len(renames)}").status)

    world.cluster.hook = lambda party, step: time.sleep(0.05 * ((party, step) == (1, "before settle")))
    writer = threading.Thread(target=write)
    writer.start()
    try:
        while (known := len(renames)) < 8:
            [row] = [row for row in world.north.list() if row.serial_id == 5]
            assert not known or int(row.reference[4:]) >= known - 1
            assert sum(row.kind == "rename" for row in world.north.trail(serial_id=5)) >= known
            assert list(world.north.trail(since="2999-01-01")) == []
    finally:
        done.set()
        writer.join()
        world.cluster.hook = lambda party, step: None
    assert set(renames) == {"renamed"}


def test_a_party_that_is_slow_to_settle_is_waited_for_and_not_named(world):
    reached = threading.Event()

    def linger(party, step):
        if (party, step) == (1, "before settle"):
            reached.set()
            time.sleep(1)

    world.cluster.hook = linger
    with ThreadPoolExecutor(1) as thread:
        thread.submit(world.north.delete, 6)
        try:
            assert reached.wait(60)
            world.cluster.wait(lambda: not world.cluster.monitor(0).index.person(6))
            assert list(world.north.list(reference="c6")) == []
        finally:
            world.cluster.hook = lambda party, step: None


def test_a_page_covers_few_serial_ids_however_few_rows_it_has(world):
    ends = []
    with lying(world, 0, lambda page, _: ends.append(page["end"])):
        assert list(world.west.list()) == []
    assert [int(end[:16], 16) for end in ends[:3]] == [5, 10, 15]


def test_a_listing_survives_a_restart_with_a_damaged_row(world):
    people, trail = list(world.south.list()), list(world.south.trail())
    listing, reading = world.south.list(), world.south.trail()
    assert (next(listing), next(reading)) == (people[0], trail[0])
    world.cluster.kill(0)
    flip_entry(world.cluster, 0, 18, "reference", random.Random(0))
    threading.Timer(0.2, world.cluster.start).start()
    assert (list(listing), list(reading)) == (people[1:], trail[1:])


def test_a_closed_pipe_ends_the_command_quietly(world):
    command = [sys.executable, "-m", "iris_mpc", "trail", "--config", world.cluster.config("west")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_chain_starts_at_the_oldest_record_kept_even_if_that_moves_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "ROWS_PER_PAGE", 1)
    cluster = ApiCluster(tmp_path, ["north"])
    files.edit_toml(tmp_path / "cluster.toml", {"retention": {"trail_days": 1.5 / 86_400}})
    cluster.configure()
    with cluster, cluster.client("north") as client:
        assert list(client.trail()) == []
        for serial_id in (1, 2, 3):
            client.delete(serial_id)
        overtaken = client.trail()
        next(overtaken)
        time.sleep(3)
        client.delete(4)
        assert serial_ids(overtaken) == serial_ids(client.trail()) == [4]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_reading_follows_a_rollback_a_recovery_and_a_restore(tmp_path, database, request):
    urls = [request.getfixturevalue("postgres")() for _ in PARTIES] if database == "postgres" else None
    with ApiCluster(tmp_path, ["north"], databases=urls) as cluster, cluster.client("north") as client:
        for party, url in enumerate(urls or ()):
            files.edit_toml(tmp_path / f"party{party}.toml", {"database_url": url})
        first, second = stranger(), stranger()
        list(client.import_many(Person(*eyes) for eyes in (first, second)))
        checkpoint = cluster.command("checkpoint")["batch"]
        assert client.enroll(*first, known_matches=[1]).serial_id == 3
        assert len(list(client.duplicates())) == 1
        trail = list(client.trail())
        roll_back(cluster, checkpoint)
        assert (serial_ids(client.list()), list(client.duplicates())) == ([1, 2], [])
        assert list(client.trail(since=trail[0].time))[: len(trail)] == trail

        if database == "sqlite":
            cluster.restore(1)
            recover(cluster, 1)
            cluster.start()
            assert list(client.trail())[: len(trail)] == trail
            cluster.wait(lambda: cluster.monitor().head.refreshes and not cluster.monitor().head.refresh_left)

        for party in PARTIES:
            offline(cluster, "backup", [party], "-o", tmp_path / f"backup{party}")
        assert client.enroll(*second, known_matches=[2]).serial_id == 4
        assert client.check(*second).matched_serial_ids == [2, 4]
        assert client.delete(1).status == "deleted"
        (tmp_path / "trail.csv").write_bytes(run(SimpleNamespace(cluster=cluster), "north", "trail", "--csv"))
        cluster.stop()
        for party in PARTIES:
            if database == "sqlite":
                shutil.rmtree(cluster.data(party))
            offline(cluster, "restore", [party], tmp_path / f"backup{party}", "--overwrite")
            offline(cluster, "reopen", [party], "--erasures", tmp_path / "trail.csv")
        cluster.start()
        assert serial_ids(client.list()) == [2]
        assert client.enroll(*first).serial_id == 5
        assert list(client.trail())[-1].serial_id == 5
