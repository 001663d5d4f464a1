from contextlib import ExitStack
from functools import partial

from iris_mpc.admin import doctor
from iris_mpc.compute.cpu import CpuBackend, check, screen
from iris_mpc.gallery.remote.rank import open_rendezvous
from iris_mpc.service import control
from iris_mpc.service.http.listener import bind
from tests.support.clusters import new_cluster
from tests.support.front import serving
from tests.support.meetings import at_once


def levels(settings):
    found = {}
    for finding in doctor.examine(settings):
        found.setdefault(finding.subject, []).append(finding.level)
    return found


def test_a_sound_party_with_one_peers_api_up(tmp_path):
    with serving(tmp_path) as front:
        found = levels(front.cluster.settings(1))
        assert levels(front.settings)["party"] == ["ok"]
    assert (found.pop("party 0"), found.pop("party 2")) == (["warn", "ok"], ["warn", "warn"])
    subjects = ("certificate", "device", "kernels", "memory", "disk", "database", "party")
    assert found == {subject: ["ok"] for subject in subjects}


def test_each_fault_is_found_beside_the_others(tmp_path):
    settings = new_cluster(
        tmp_path, device="cuda:99", min_free_disk="1EiB", database_url="postgresql:///?host=/none"
    ).settings(0)
    settings.key_file.unlink()
    with bind("api_listen", settings.api_listen):
        found = levels(settings)
    assert [found[subject] for subject in ("certificate", "device", "disk", "database", "party")] == [["fail"]] * 5


def test_a_wrong_kernel_is_noticed(tmp_path, monkeypatch):
    right = screen.scores
    monkeypatch.setattr(screen, "scores", lambda *arguments: right(*arguments) ^ 1)
    check.require_exact.cache_clear()
    found = levels(new_cluster(tmp_path, device="cpu").settings(0))
    assert found["device"] == ["fail"] and "kernels" not in found


def test_peers_prove_their_keys_and_their_links_stay_up(tmp_path):
    cluster = new_cluster(tmp_path)
    with ExitStack() as stack:
        ports = [open_rendezvous(partial(cluster.settings, party), 0, CpuBackend(), {}) for party in range(3)]
        for port in ports:
            stack.callback(port.close)
        epochs = at_once(lambda port: port.meet(20), ports)
        for peer in (1, 2):
            assert "proved its key, and accepts ours" in next(doctor._peer(peer, cluster.settings(0))).text
        assert at_once(lambda epoch: epoch.link.confirm(), epochs) == [None] * 3


def test_an_open_port_is_not_taken_for_a_peer(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_CONNECT_TIMEOUT_S", 0.2)
    cluster = new_cluster(tmp_path)
    with bind("peer_listen", cluster.settings(1).peer_listen):
        assert next(doctor._peer(1, cluster.settings(0))).level == "fail"


def test_a_frozen_party_is_named_and_does_not_hold_the_doctor_up(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_CONNECT_TIMEOUT_S", 0.05)
    monkeypatch.setattr(control, "_LEAST_TIMEOUT_S", 0)
    settings = new_cluster(tmp_path, device="cpu").settings(0)
    with control.claim(settings.data_dir):
        assert ("fail", "party", "party 0 did not answer in time") in doctor.examine(settings)
