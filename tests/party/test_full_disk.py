"""A real disk that another program keeps full, or that is read-only."""

import shutil
import subprocess
import sys

import pytest

from iris_mpc.refusals import Code, Refusal
from iris_mpc.store import database, folder
from tests.support import damage, stores
from tests.support.model import Ask, enroll, found, person
from tests.support.small_disk import on_small_disk
from tests.support.thread_cluster import ThreadCluster, split

PEOPLE = 18


def test_deletions_checks_and_restarts_go_on_while_every_freed_byte_is_taken(tmp_path, monkeypatch):
    def test(disk):
        cluster = ThreadCluster(tmp_path / "cluster", min_free_disk="1MiB")
        cluster.configure(0, data_dir=disk.path / "data")
        with cluster:
            enroll(cluster, range(PEOPLE))
            cluster.command("checkpoint")
            shares = dict(damage.sql(cluster, 0, "SELECT serial_id, substr(own, 3000, 16) FROM entries"))
            cluster.hook = lambda *_: disk.fill()
            for number in range(PEOPLE - 1):
                if number % 6 == 5:
                    (cluster.stop if number % 4 == 1 else cluster.kill)(0)
                disk.fill()
                assert cluster.run(Ask("delete", serial_id=number + 1))[0].status == "deleted"
                data = damage.all_bytes(cluster, 0)
                assert (shares[number + 1] in data, shares[PEOPLE] in data) == (False, True)
                assert found(cluster, [number, number + 1]) == [None, number + 2]
            assert cluster.run(Ask("enroll", person(99)))[0].error_code == "full"

            cluster.hook = lambda *_: None
            disk.empty()
            cluster.wait(lambda: cluster.members[0].party.store.database._has_reserve)
            assert damage.sql(cluster, 0, "SELECT count(*) FROM reserve") == [(1,)]
            cluster.command("checkpoint")
            assert enroll(cluster, [99]) == [PEOPLE + 1]

    monkeypatch.setattr(database, "FULL_PAUSE_S", 0)
    on_small_disk(tmp_path / "disk", 8, test)


def sent_back(cluster, requests):
    """For each request, why party 0 has sent it back, or None if it has answered."""
    copies = split(requests)
    for party, jobs in enumerate(copies):
        cluster.members[party].inbox.submit(jobs)
    causes = [(error := job.answer.exception(60)) and str(error) for job in copies[0]]
    for party, jobs in enumerate(copies):
        cluster.members[party].inbox.withdraw(jobs, "the client has gone")
    return causes


def test_checks_leave_the_end_of_the_reserve_to_deletions(tmp_path, monkeypatch):
    def test(disk):
        cluster = ThreadCluster(tmp_path / "cluster", min_free_disk="1MiB")
        cluster.configure(0, data_dir=disk.path / "data")
        with cluster:
            enroll(cluster, range(4))
            disk.fill()
            refused = [Ask("check", extra={"refusal": Refusal(Code.BAD_REQUEST, "only for the trail")})] * 200
            cause = next(filter(None, (sent_back(cluster, refused)[0] for _ in range(40))))
            assert cause == "the disk of party 0 is full, and the room that is left is kept for deletions"
            assert sent_back(cluster, [Ask("check", person(1)), Ask("delete", serial_id=2)]) == [cause] * 2
            deleted = cluster.run(*(Ask("delete", serial_id=serial_id) for serial_id in (1, 3, 4)))
            assert [result.status for result in deleted] == ["deleted"] * 3
            assert (found(cluster, [0, 1]), cluster.counted("epochs")) == ([None, 2], 1)

    monkeypatch.setattr(folder, "RESERVE_BYTES", 600_000)
    on_small_disk(tmp_path / "disk", 8, test)


@pytest.mark.parametrize("people", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_store_erases_many_times_its_reserve_on_a_full_disk(tmp_path, people):
    def test(disk):
        folder, alive = disk.path / "data", list(range(1, people + 1))
        with stores.open_store(folder) as store:
            assert not store.is_full()
            stores.write(store, add=people)
            store.scrub()
        while alive[1:]:
            disk.fill()
            with stores.open_store(folder) as store:
                for count in (1, 15, 80):  # the last are twice what the journal holds
                    disk.fill()
                    assert (store.is_full(), shutil.disk_usage(folder).free) == (True, 0)
                    stores.write(store, delete=alive[1:][-count:])
                    del alive[max(1, len(alive) - count) :]
                    assert store.scrub()
                assert stores.people_in_files(folder) == set(alive)

    on_small_disk(tmp_path / "disk", 8 + people // 25, test)


def test_a_read_only_folder_gives_one_line(tmp_path):
    def test(disk):
        cluster = ThreadCluster(tmp_path / "cluster")
        cluster.configure(0, data_dir=disk.path / "data")
        with cluster:
            cluster.wait_ready()
        disk.make_read_only()
        variables = ["env", f"IRIS_MPC_DATA_DIR={disk.path}/data"]
        for command in ("serve", "recover"):
            arguments = [*variables, sys.executable, "-m", "iris_mpc", command, "--config", "cluster/party0.toml"]
            done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path, check=False)
            [line] = [line for line in done.stderr.splitlines() if '"level": "info"' not in line]
            assert (done.returncode, f"the data folder {disk.path}/data: it is read-only" in line) == (2, True)

    on_small_disk(tmp_path / "disk", 8, test)
