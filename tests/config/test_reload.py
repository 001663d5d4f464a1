import shutil

import pytest

from iris_mpc.config import files
from iris_mpc.config.reload import LiveSettings
from iris_mpc.config.settings import load_settings
from iris_mpc.errors import ConfigError
from tests.support.clusters import new_cluster


@pytest.fixture
def cluster(tmp_path):
    return new_cluster(tmp_path)


@pytest.fixture
def live(cluster):
    return LiveSettings(cluster.settings(0))


def test_live_settings_change_and_the_others_are_named(cluster, live):
    cluster.configure(batch_size=256, checkpoint={"interval": 5}, transport="gloo", match={"threshold": 0.3})
    assert live.reload() == {
        "changed": ["batch_size: 64 -> 256", 'checkpoint.interval: "auto" -> 5'],
        "needs_restart": ['transport: "auto" -> "gloo"', "match.threshold: 0.345 -> 0.3"],
        "overridden": [],
    }
    assert (live().batch_size, live().transport, live().match.threshold) == (256, "auto", 0.345)
    assert (live().source("checkpoint.interval"), live().source("match.threshold")) == ("party0.toml", "cluster file")
    again = live.reload()
    assert (again["changed"], len(again["needs_restart"])) == ([], 2)


def test_an_overridden_setting_is_named(cluster, monkeypatch):
    monkeypatch.setenv("IRIS_MPC_BATCH_SIZE", "8")
    live = LiveSettings(load_settings(cluster.config(0), device="cuda"))
    cluster.configure(batch_size=256)
    assert live.reload()["overridden"] == ["batch_size is set by IRIS_MPC_BATCH_SIZE", "device is set by --device"]
    assert (live().batch_size, live().device) == (8, "cuda")


def test_a_new_database_password_is_not_reported(cluster, live):
    cluster.configure(database_url="postgresql://iris:hunter2@db/iris")
    assert live.reload()["needs_restart"] == ["database_url: unset -> (hidden)"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "party0.toml").write_text("batch_size = "), "party0.toml: Invalid value"),
        (lambda folder: (folder / "cluster.toml").unlink(), "cluster.toml: No such file"),
        (lambda folder: shutil.copy(folder / "keys/party1.key", folder / "keys/party0.key"), "is not the unencrypted"),
        (lambda folder: shutil.copy(folder / "keys/party1.crt", folder / "keys/party0.crt"), "is not among party 0's"),
        (lambda folder: (folder / "keys/party0.key").chmod(0o644), "chmod 600"),
    ],
)
def test_a_bad_file_keeps_everything_as_it_was(cluster, live, damage, cause):
    before = live(), live.certificate
    cluster.configure(batch_size=256)
    damage(cluster.directory)
    with pytest.raises(ConfigError, match=f"the old settings stay: .*{cause}"):
        live.reload()
    assert (live(), live.certificate) == before and live().batch_size == 64


def test_addresses_in_the_cluster_file_are_live_but_its_width_is_not(live):
    file, old = live().cluster_file, live().cluster.parties[2].peer_addresses[0]
    file.write_text(file.read_text().replace(old, "localhost:1"))
    assert live.reload()["changed"] == ["party 2's card: peer_addresses"]
    assert live().cluster.parties[2].peer_addresses == ("localhost:1",)
    files.edit_toml(file, {"width": 256})
    assert live.reload()["needs_restart"] == ["the cluster's width: 200 -> 256"]
    assert live().cluster.width == 200


def test_what_the_parties_must_agree_on_waits_for_a_restart_and_holds_up_no_card(live):
    """With another retention than its peers', a party would fail every batch."""
    file, terms = live().cluster_file, live().terms()
    file.write_text(file.read_text().replace(live().cluster.parties[2].peer_addresses[0], "localhost:1"))
    files.edit_toml(file, {"retention": {"trail_days": 7}})
    assert live.reload()["needs_restart"] == ["retention.trail_days: 400.0 -> 7.0"]
    file.write_text(file.read_text().replace("localhost:1", "localhost:2"))
    files.edit_toml(file, {"statistics": {"collect": True}})
    report = live.reload()
    assert report["changed"] == ["party 2's card: peer_addresses"]
    assert (report["needs_restart"][1:], live().terms()) == (["statistics.collect: false -> true"], terms)
