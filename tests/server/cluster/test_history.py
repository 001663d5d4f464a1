"""Stale and empty parties, recovery and rollback."""

from contextlib import closing

import pytest
from typer.testing import CliRunner

from iris_mpc.cli import build_app
from iris_mpc.errors import ConfigError
from iris_mpc.server.history import rejoin
from iris_mpc.server.history.offline import open_store
from tests.server.cluster import damage
from tests.server.cluster.model import Ask, enroll, found, person
from tests.server.cluster.test_simulation import Faults
from tests.server.cluster.threads import PARTIES


def offline(cluster, command, parties, *arguments):
    files = [str(cluster.directory / f"party{party}.toml") for party in parties]
    return CliRunner().invoke(build_app(), [command, "--config", *files, *map(str, arguments)], catch_exceptions=False)


def roll_back(cluster, batch, parties=PARTIES):
    cluster.stop()
    output = offline(cluster, "rollback", parties, "--to-batch", batch).stdout
    cluster.start()
    return output


def components(cluster, party):
    return damage.sql(cluster, party, "SELECT serial_id, version, batch, own, prev FROM entries ORDER BY 1, 2, 3")


@pytest.mark.parametrize("party", PARTIES)
def test_an_empty_party_waits_for_recover_which_resumes_after_a_crash(cluster, monkeypatch, party):
    monkeypatch.setattr(rejoin, "_ROWS_PER_PAGE", 1)
    for number in range(6):
        enroll(cluster, [number])
    cluster.run(Ask("delete", serial_id=2), Ask("update", person(9), 3))
    before = components(cluster, party)
    cluster.restore(party)
    cluster.start()
    cluster.wait_reason("iris-mpc recover")
    cluster.stop(party)
    offline(cluster, "recover", [party])

    cluster.hook = faults = Faults()
    faults.plan([party], "after commit", after=1)
    cluster.start()
    cluster.wait(lambda: cluster.members[party].crashed)
    copied = damage.sql(cluster, party, "SELECT batch FROM batches")
    assert 0 < len(copied) < cluster.monitor((party + 1) % 3).batch
    faults.plan([party], "before undo_to")  # it must not start again
    assert found(cluster, [0, 1, 2, 9, 5]) == [1, None, None, 3, 6]
    assert components(cluster, party) == before
    assert faults.struck == 1


def test_two_empty_parties_never_outvote_a_full_one(cluster):
    enroll(cluster, [0])
    before = components(cluster, 0)
    cluster.restore(1)
    cluster.restore(2)
    cluster.stop(0)
    offline(cluster, "recover", [0])  # even when its operator is confused
    cluster.start()
    cluster.wait_reason("party 0 has settled batch 1")
    assert components(cluster, 0) == before


def test_rollback_undoes_enrolments_and_updates_but_no_deletion(cluster):
    enroll(cluster, range(3))
    batch = cluster.command("checkpoint", party=1)["batch"]
    late = Ask("enroll", person(3), reference="case-3")
    cluster.run(late, Ask("update", person(4), 1), Ask("delete", serial_id=2))
    for number in range(10, 18):  # enough batches to prune every checkpoint that is not pinned
        cluster.run(Ask("update", person(number), 3))
    backup = cluster.monitor().batch

    assert f"--to-batch {backup}" in roll_back(cluster, batch)
    assert found(cluster, [0, 1, 2, 3, 4, 17]) == [1, None, 3, None, None, None]
    assert "rolled back" in cluster.run(Ask("verify", person(3), 4))[0].error
    [again] = cluster.run(late)
    assert (again.serial_id, again.replayed, cluster.monitor().timeline) == (5, False, 1)

    roll_back(cluster, batch)  # a second run keeps the first backup
    assert found(cluster, [3]) == [None]
    cluster.run(Ask("delete", serial_id=1))
    roll_back(cluster, backup)
    assert found(cluster, [0, 1, 2, 3, 4, 17]) == [None, None, None, 4, None, 3]
    assert enroll(cluster, [20]) == [6]


def test_a_party_rolled_back_alone_drags_nobody_and_can_take_it_back(cluster):
    enroll(cluster, [0])
    batch = cluster.command("checkpoint")["batch"]
    enroll(cluster, [1])
    roll_back(cluster, batch, [1])
    cluster.wait_reason(f"party 0 has not, party 1 has rolled back to batch {batch}")
    assert "taken back" in roll_back(cluster, batch + 1, [1])
    assert found(cluster, [0, 1]) == [1, 2]
    assert cluster.monitor().timeline == 0


@pytest.mark.parametrize("step", ["before commit", "after commit", "before mark"])
@pytest.mark.parametrize("group", [(0,), (1, 2)])
def test_a_rollback_happens_once_whoever_crashes_in_it(cluster, step, group):
    enroll(cluster, [0])
    batch = cluster.command("checkpoint")["batch"]
    enroll(cluster, [1])
    cluster.stop()
    cluster.hook = faults = Faults()
    faults.plan(group, step)
    roll_back(cluster, batch)
    assert enroll(cluster, [1]) == [3]
    cluster.kill()
    assert found(cluster, [0, 1]) == [1, 3]
    assert faults.struck
    assert cluster.monitor().timeline == 1


def test_rollback_rescues_a_cluster_of_which_two_lost_their_newest_data(cluster, tmp_path):
    enroll(cluster, range(2))
    batch = cluster.command("checkpoint")["batch"]
    for party in (1, 2):
        cluster.back_up(party, tmp_path / f"backup{party}")
        enroll(cluster, [10 + party])
    cluster.run(Ask("delete", serial_id=1), Ask("enroll", person(5)))
    for party in (1, 2):
        cluster.restore(party, tmp_path / f"backup{party}")
    cluster.start()
    cluster.wait_reason("iris-mpc rollback")
    roll_back(cluster, batch)
    assert found(cluster, [0, 1, 11, 12, 5]) == [None, 2, None, None, None]
    assert enroll(cluster, [6]) == [6]
    assert all(1 not in [row[0] for row in components(cluster, party)] for party in PARTIES)


def test_rollback_lists_rehearses_and_refuses(cluster):
    enroll(cluster, [0])
    batch = cluster.command("checkpoint")["batch"]
    enroll(cluster, [1])
    cluster.stop(0)
    with pytest.raises(ConfigError, match="is running"):
        offline(cluster, "rollback", [0, 1], "--to-batch", batch)
    cluster.stop()
    with pytest.raises(ConfigError, match=f"batch 1 has no checkpoint.*those with one are {batch}"):
        offline(cluster, "rollback", PARTIES, "--to-batch", 1)
    rows = [line.split() for line in offline(cluster, "rollback", PARTIES).stdout.splitlines()[1:]]
    assert [(row[0], row[1], row[-1]) for row in rows] == [(str(party), str(batch), "pinned") for party in PARTIES]
    assert offline(cluster, "rollback", PARTIES, "--to-batch", batch, "--dry-run").stdout.count("dry run") == 3
    assert found(cluster, [0, 1]) == [1, 2]


def test_a_folder_of_another_party_is_refused(cluster):
    cluster.stop()
    cluster.configure(0, data_dir=cluster.data(1))
    with pytest.raises(ConfigError, match="belongs to party 1, not 0"), closing(open_store(cluster.settings[0])):
        pass
