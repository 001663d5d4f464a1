"""Backups, restores, and what a restored cluster must be told before it serves."""

import json
import shutil
import sqlite3
import stat
import tracemalloc
from contextlib import closing

import msgspec
import pytest

from iris_mpc.admin.backups import back_up, restore_backup
from iris_mpc.admin.erasures import read_erasures
from iris_mpc.errors import ConfigError
from iris_mpc.party.history.history import open_store
from iris_mpc.store import backup
from iris_mpc.store.facts import Tombstone
from iris_mpc.store.records import Changes, Entry, Head
from tests.support import damage
from tests.support.model import Ask, enroll, facts_in, found, person, trail_in
from tests.support.offline import allow, offline, roll_back
from tests.support.postgres import postgres  # noqa: F401
from tests.support.samples import json_lines
from tests.support.thread_cluster import PARTIES, ThreadCluster


def save(cluster, party, name=""):
    file = cluster.directory / f"{party}{name}.backup"
    offline(cluster, "backup", [party], "-o", file)
    return file


def lose_and_restore(cluster, files):
    cluster.kill()
    for party, file in files.items():
        cluster.restore(party)
        offline(cluster, "restore", [party], file)


def reopen(cluster, parties, *options):
    for party in parties:
        offline(cluster, "reopen", [party], *options)


def stored(settings):
    with closing(open_store(settings)) as store:
        changes = store.changes(0, store.head().batch)
    return [set(records) for records in (changes.heads, changes.entries, changes.facts)]


def trail(file, *rows):
    file.write_text(json_lines({"time": "2030-01-01T00:00:00Z", "matched_serial_ids": [], **row} for row in rows))
    return file


def test_three_restored_parties_wait_for_the_erasures_and_serial_ids_since(cluster, tmp_path):
    files = {}
    for party in PARTIES:  # each at another batch
        enroll(cluster, [party])
        files[party] = save(cluster, party)
    cluster.run(Ask("delete", serial_id=1), Ask("enroll", person(3)))
    lose_and_restore(cluster, files)
    cluster.start()
    cluster.wait_reason("at party 0 and party 1 and party 2 run `iris-mpc reopen --erasures FILE`")
    cluster.wait_reason("parties 1 and 2 each run `iris-mpc recover --allow 0`")

    rows = trail(
        tmp_path / "trail.jsonl",
        {"kind": "delete", "status": "deleted", "serial_id": 1},
        {"kind": "delete", "status": "rejected", "serial_id": 2},
        {"kind": "verify", "status": "rejected", "serial_id": 99_999},
        {"kind": "enroll", "status": "enrolled", "serial_id": 4, "a_later_field": None},
    )
    allow(cluster, 0)
    reopen(cluster, [0, 1], "--erasures", rows)
    cluster.wait_reason("at party 2 run `iris-mpc reopen")
    reopen(cluster, [2], "--cannot")
    assert found(cluster, range(4)) == [None, 2, None, None]
    assert enroll(cluster, [5]) == [5]
    assert not any(b"case-0" in damage.all_bytes(cluster, party) for party in PARTIES)
    cluster.kill()
    assert found(cluster, [1, 5]) == [2, 5]


@pytest.mark.parametrize(
    "claim",
    [
        {"kind": "delete", "status": "deleted", "serial_id": 1},
        {"kind": "enroll", "status": "enrolled", "serial_id": 50_000},
    ],
)
def test_one_operator_alone_erases_nobody_and_skips_few_serial_ids(cluster, tmp_path, claim):
    enroll(cluster, [0])
    lose_and_restore(cluster, {party: save(cluster, party) for party in PARTIES})
    reopen(cluster, [0, 1], "--cannot")
    reopen(cluster, [2], "--erasures", trail(tmp_path / "trail.jsonl", claim))
    cluster.start()
    cluster.wait_reason("only party 2 says")
    assert json.loads((cluster.data(0) / "unconfirmed.jsonl").read_text().split()[0]).items() >= claim.items()
    reopen(cluster, [2], "--cannot")
    assert (found(cluster, [0]), enroll(cluster, [1])) == ([1], [2])


def test_a_newer_store_is_overwritten_only_on_request_and_its_erasures_are_remembered(cluster):
    enroll(cluster, range(2))
    files = [save(cluster, party) for party in PARTIES]
    cluster.run(Ask("delete", serial_id=1), Ask("enroll", person(2)))
    cluster.stop()
    for party in PARTIES:
        with pytest.raises(ConfigError, match="add --overwrite"):
            offline(cluster, "restore", [party], files[party])
        offline(cluster, "restore", [party], files[party], "--overwrite")
    reopen(cluster, PARTIES, "--cannot")
    assert (found(cluster, range(3)), enroll(cluster, [3])) == ([None, 2, None], [4])


def test_the_trail_names_all_who_were_erased_and_serves_a_second_restore_too(cluster, tmp_path):
    def restore_with_the_trail():
        rows = trail(tmp_path / "trail.jsonl", *map(msgspec.structs.asdict, trail_in(cluster)))
        lose_and_restore(cluster, files)
        reopen(cluster, PARTIES, "--erasures", rows)

    enroll(cluster, [0])
    batch = cluster.command("checkpoint")["batch"]
    cluster.run(Ask("enroll", person(1), reference="a", organisation="south"))
    files = {party: save(cluster, party) for party in PARTIES}
    roll_back(cluster, batch)
    again = Ask("enroll", person(1), reference="a", organisation="south")
    cluster.run(again, Ask("delete", serial_id=3, organisation="south"))  # which erases serial id 2 as well
    for _ in range(2):
        restore_with_the_trail()
        assert found(cluster, [0, 1]) == [1, None]
        assert [(t.serial_id, t.organisation) for t in facts_in(cluster, Tombstone)] == [(2, "south")]
    assert enroll(cluster, [2]) == [4]


def test_one_restored_party_is_recovered_from_the_two_that_are_live(cluster):
    enroll(cluster, range(2))
    file = save(cluster, 1)
    cluster.run(Ask("delete", serial_id=1), Ask("enroll", person(2)))
    lose_and_restore(cluster, {1: file})
    cluster.start()
    cluster.wait_reason("recover --allow 1")
    assert "reopen" not in cluster.reasons()[0]
    allow(cluster, 1)
    assert found(cluster, range(3)) == [None, 2, 3]


def test_databases_that_were_put_back_by_hand_are_noticed(cluster, tmp_path):
    enroll(cluster, [0])
    cluster.stop()
    for party in PARTIES:
        damage.sql(cluster, party, "VACUUM INTO ?", str(tmp_path / f"{party}.sqlite"))
    cluster.run(Ask("delete", serial_id=1))
    cluster.stop()
    for party in PARTIES:
        for file in cluster.data(party).glob("store.sqlite*"):
            file.unlink()
        shutil.copy(tmp_path / f"{party}.sqlite", cluster.data(party) / "store.sqlite")
    cluster.start()
    cluster.wait_reason("iris-mpc reopen")


def test_a_wrong_or_damaged_backup_and_a_running_party_are_refused(cluster, tmp_path):
    enroll(cluster, [0])
    file, bad = save(cluster, 0), tmp_path / "bad"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(ConfigError, match="exists already"):
        save(cluster, 0)
    with pytest.raises(ConfigError, match="is running"):
        restore_backup(cluster.settings[0], file)
    cluster.stop()
    before, data = stored(cluster.settings[0]), file.read_bytes()
    for settings, cause in (
        (cluster.settings[1], "party 0, not 1"),
        (ThreadCluster(tmp_path / "b").settings[0], "cluster"),
    ):
        with pytest.raises(ConfigError, match=f"belongs to {cause}"):
            restore_backup(settings, file, overwrite=True)
    flipped = data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]
    for content, cause in (
        (flipped, "damaged"),
        (data[:-1], "damaged"),
        (data[:20], "damaged"),
        (b"", "not a file that"),
    ):
        bad.write_bytes(content)
        with pytest.raises(ConfigError, match=cause):
            restore_backup(cluster.settings[0], bad, overwrite=True)
    assert stored(cluster.settings[0]) == before


def test_a_backup_or_a_restore_that_fails_midway_changes_nothing(cluster, tmp_path, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    enroll(cluster, [0])
    file = save(cluster, 0)
    enroll(cluster, [1])
    cluster.stop()
    before = stored(cluster.settings[0])
    (folder := tmp_path / "backups").mkdir()
    monkeypatch.setattr(backup, "TableRows", fail)
    monkeypatch.setattr(backup, "write_local_state", fail)
    with pytest.raises(Exception, match="disk I/O error"):
        back_up(cluster.settings[0], folder / "new")
    with pytest.raises(Exception, match="disk I/O error"):
        restore_backup(cluster.settings[0], file, overwrite=True)
    assert (list(folder.iterdir()), stored(cluster.settings[0])) == ([], before)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_backup_is_of_one_moment_and_either_database_takes_it(tmp_path, database, request, monkeypatch):
    url = request.getfixturevalue("postgres")() if database == "postgres" else None
    with ThreadCluster(tmp_path / "cluster", [url, None, None]) as cluster:
        enroll(cluster, range(2))
        cluster.stop()
        before, rows, late = stored(cluster.settings[0]), backup.TableRows, []
        cluster.wait_ready()
        monkeypatch.setattr(
            backup, "TableRows", lambda *page: late.extend([] if late else enroll(cluster, [2])) or rows(*page)
        )
        back_up(cluster.settings[0], tmp_path / "first")
    assert late == [3]
    cluster.configure(0, database_url=None, data_dir=tmp_path / "other")
    restore_backup(cluster.settings[0], tmp_path / "first")
    assert stored(cluster.settings[0]) == before
    assert damage.sql(cluster, 0, "SELECT min(length(padding)) FROM entries") == [(1024,)]
    back_up(cluster.settings[0], tmp_path / "second")
    cluster.configure(0, database_url=url, data_dir=tmp_path / "third")
    restore_backup(cluster.settings[0], tmp_path / "second", overwrite=True)
    assert stored(cluster.settings[0]) == before


def test_memory_does_not_grow_with_the_store(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_ROWS_PER_RECORD", 16)
    settings, share = ThreadCluster(tmp_path / "cluster").settings[0], bytes(8192)
    public = {"version": 1, "batch": 1, "eyes": 3, "reference": None}
    entries = [Entry(serial_id=n, stamp=n, own=share, prev=share, **public) for n in range(1, 1001)]
    with closing(open_store(settings)) as store, store.committing(Changes([Head(batch=1, digest=b"")], entries), 0):
        pass
    tracemalloc.start()
    back_up(settings, tmp_path / "file")
    restore_backup(settings, tmp_path / "file")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "file").stat().st_size / 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "\ufefftime,kind,serial_id,status,matched_serial_ids\r\nt,delete,7,deleted,\r\nt,check,,duplicate,3|9\r\n",
            ({7}, 9),
        ),
        ("kind,serial_id,status,matched_serial_ids\ndelete,7,deleted,2|4\ndelete,5.0,deleted,\n", ({2, 4, 5, 7}, 7)),
        ('kind,serial_id,status\ndelete,"1,234",deleted\n', "line 2: .* without separators, not '1,234'"),
        ('\n{"serial_id": 5, "organisation": "a", "time": 1, "cluster": "ours", "signatures": []}\n\n', ({5}, None)),
        ("serial_id,organisation,time\n5,a,t\n", ({5}, None)),
        ("kind,serial_id,status\nreadopt,7,deleted\nrefill,7,enrolled\n", (set(), 7)),
        ("Our trail\n\nKind;Serial id;Status\n;;\ndelete;7;deleted\n", ({7}, 7)),
        ("\ufeffkind,serial_id,status\ndelete,7,deleted\n" * 2 + "delete,8,deleted", ({7, 8}, 8)),
        ("kind,serial_id,status,batch\ndelete,7,dele", "line 2: the last row is cut short"),
        ("", (set(), None)),
        ("serial_id,reference,enrolled_at\n5,a,t\n", "line 2: it is neither"),
        ('{"serial_id": 5, "organisation": "a", "time": 1}\n{"serial', "line 2: it is not one whole"),
        ('{"serial_id": -5, "organisation": "a", "time": 1}', "whole number without separators, not '-5'"),
        ('{"serial_id": 1000000000000, "organisation": "a", "time": 1}', "is above"),
        ('{"cluster": "theirs", "serial_id": 5, "organisation": "a", "time": 1}', "another cluster's"),
        ("5\n", "neither JSON Lines"),
    ],
)
def test_erasures_are_read_from_trails_and_receipts_and_nothing_else(tmp_path, text, expected):
    (tmp_path / "file").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            read_erasures([tmp_path / "file"], "ours")
    else:
        assert read_erasures([tmp_path / "file"], "ours")[:2] == expected


def test_reopen_needs_both_facts_or_the_word_that_they_are_not_known(tmp_path):
    cluster, receipts = ThreadCluster(tmp_path / "cluster"), tmp_path / "receipts.csv"
    receipts.write_text("serial_id,organisation,time\n5,a,t\n")
    for options, cause in (
        (["--last-serial-id", 9], "give --erasures"),
        (["--erasures", receipts], "--last-serial-id"),
    ):
        with pytest.raises(ConfigError, match=cause):
            reopen(cluster, [0], *options)


def test_reopen_names_the_organisations_whose_refused_records_may_be_back(tmp_path):
    cluster, rows = ThreadCluster(tmp_path / "cluster"), tmp_path / "trail.csv"
    cluster.data(0).mkdir()
    rows.write_text("organisation,kind,serial_id,status\na,delete,,deleted\nb,delete,5,deleted\nc,delete,,rejected\n")
    assert offline(cluster, "reopen", [0], "--erasures", rows).stdout.endswith("delete theirs again: a\n")
