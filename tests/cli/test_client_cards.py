"""Adding clients with cards. tests/test_deployment_guide.py does so at three running parties."""

import shlex
from pathlib import Path
from typing import get_args

import pytest
from typer.testing import CliRunner

from iris_mpc.cli import build_app
from iris_mpc.client.card import ClientCard
from iris_mpc.client.config import ClientConfig
from iris_mpc.config.settings import load_settings
from iris_mpc.config.tables import Right
from iris_mpc.errors import ConfigError
from tests.support.clusters import new_cluster
from tests.support.front import serving

APP = build_app()


def run(command):
    return CliRunner().invoke(APP, shlex.split(command), catch_exceptions=False).output


def card(name, options=""):
    run(f"client new {name} -o {name}.secret {options}")
    return f"{name}.client-card.toml"


def work_in(cluster, monkeypatch):
    monkeypatch.chdir(cluster.directory)
    monkeypatch.setenv("IRIS_MPC_CONFIG", "party0.toml")
    return cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return work_in(new_cluster(tmp_path), monkeypatch)


def test_a_running_party_takes_cards_and_revocations_at_once(tmp_path, monkeypatch):
    with serving(tmp_path) as front:
        work_in(front.cluster, monkeypatch)
        cards = card("a", "--organisation red"), card("b", "--rights check,list")
        tokens = ClientConfig.load("b.secret").tokens
        assert not any(token in Path(cards[1]).read_text() for token in tokens)
        shown = run(f"client add {' '.join(cards)} --organisation red --organisation blue --allow list")
        assert [line.split() for line in shown.splitlines()[1:3]] == [
            ["a", "red", "enroll,check,verify", ClientCard.load(Path(cards[0])).fingerprint],
            ["b", "blue", "check,list", ClientCard.load(Path(cards[1])).fingerprint],
        ]
        assert [front.call("GET", "/v1/status", token).status_code for token in tokens] == [200, 401, 401]
        run("client remove b")
        assert front.call("GET", "/v1/status", tokens[0]).status_code == 401


@pytest.mark.parametrize(
    ("name", "asked", "typed", "cause"),
    [
        ("a", "--organisation red", "", "needs --organisation, and its card asks for red; those so far are default"),
        ("a", "--organisation red", "--organisation blue", "is for organisation red, not blue"),
        ("a", "--rights check,delete,audit", "--organisation red --allow delete", "asks for audit: "),
        ("a", "", "a.client-card.toml --organisation red", "two cards have the name a"),
        ("a", "", "a.secret --organisation red", "secret file"),
        ("a", "", "cluster.toml --organisation red", "not a client's card"),
        ("a", "", "--organisation red --organisation blue", "once for each"),
        ("a", "", "--organisation 'r d'", "party0.toml is unchanged"),
        ("a", "--cluster other/cluster.toml", "--organisation red", "another cluster"),
        ("trial", "", "--organisation default", "trial is a client already"),
        ("trial", "", "--renew a", "trial is a client already"),
        ("trial", "--organisation red", "--renew trial", "cannot move it to red"),
    ],
)
def test_a_card_gets_nothing_that_the_operator_has_not_named(cluster, name, asked, typed, cause):
    if "other" in asked:
        run("init other")
    before = cluster.config(0).read_text()
    with pytest.raises(ConfigError, match=cause):
        run(f"client add {card(name, asked)} {typed}")
    assert cluster.config(0).read_text() == before


def test_a_card_for_an_existing_client_adds_a_token_and_no_right(cluster):
    run(f"client add {card('a', '--rights import')} --organisation red --rights check")
    run("client add a.client-card.toml --allow import")
    run("client renew a.secret -o next.secret")
    assert "next start" in run("client add a.client-card.toml --renew a")
    client = cluster.settings(0).clients["a"]
    assert (len(client.token_sha256), client.rights, client.organisation) == (2, ("check",), "red")


def test_only_the_first_client_goes_without_an_organisation(cluster):
    run("client remove trial")
    run(f"client add a --token-sha256 {'a' * 64} --rights check")
    assert cluster.settings(0).clients["a"].organisation == "default"
    with pytest.raises(ConfigError, match="needs --organisation"):
        run(f"client add b --token-sha256 {'b' * 64} --rights check")


def test_a_trial_with_several_organisations(tmp_path):
    run(f"init {tmp_path} --organisation red --organisation blue")
    clients = load_settings(tmp_path / "party2.toml").clients
    assert {name: client.organisation for name, client in clients.items()} == {
        "trial": "default",
        "red": "red",
        "blue": "blue",
    }
    assert {client.rights for client in clients.values()} == {get_args(Right)}
    assert ClientConfig.load(tmp_path / "client-blue.toml").name == "blue"
    with pytest.raises(ConfigError, match="an organisation's name"):
        run(f"init {tmp_path / 'new'} --organisation ../red")
    assert not (tmp_path / "new").exists()
