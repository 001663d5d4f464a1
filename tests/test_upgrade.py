"""A cluster that release 0.1.0 set up and filled is upgraded as docs/upgrading.md says, and carries on."""

import json
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from iris_mpc import Client
from iris_mpc.cli import build_app
from iris_mpc.party.history.history import open_store
from iris_mpc.tools.trial import TrialCluster, free_base_port
from tests.support.people import full_eye
from tests.support.samples import ROOT, code_blocks, flipped, json_lines

RELEASE = "0a9a868"
FROZEN = ROOT / "tests" / "release-0.1.0.tar.xz"  # its source, so that a clone without history runs this too


def eyes(number):
    rng = np.random.default_rng(number)
    return full_eye(rng, 200), full_eye(rng, 200)


def record(number, **fields):
    left, right = eyes(number)
    return {"request_id": str(number), "left": left.serialize(), "right": right.serialize(), **fields}


@pytest.fixture
def release(tmp_path):
    """The folder with its source."""
    shutil.unpack_archive(FROZEN, folder := tmp_path / "release", filter="data")
    compile_kernels = [sys.executable, "-c", "import iris_mpc.compute.cpu"]  # or each of its three parties would
    subprocess.run(compile_kernels, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, check=True)
    return folder


def test_the_frozen_source_is_the_release():
    archive = subprocess.run(["git", "archive", RELEASE, "iris_mpc", "kernels"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy of the project has no history")
    assert lzma.decompress(FROZEN.read_bytes()) == archive.stdout


def command(source, *arguments, stdin=""):
    """What a command of the release in that folder prints."""
    line = [sys.executable, "-m", "iris_mpc", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.check_output(line, cwd=source, env=environment, input=stdin, text=True)


class ReleasedCluster(TrialCluster):
    def wait_ready(self):
        """By the release's own command, since only that speaks its control socket's protocol."""
        command(self.env["PYTHONPATH"], "status", "--timeout", 120, "--config", self.client_config)


def results(source, cluster, kind, records):
    printed = command(source, kind, "-", "--json", "--config", cluster.client_config, stdin=json_lines(records))
    return [json.loads(line) for line in printed.splitlines()]


def follow(line):
    """Runs a command of the page as each operator would; or once, if it covers all three."""
    for party in range(1 if line.startswith(("status", "refresh")) else 3):
        arguments = shlex.split(line.replace("party0", f"party{party}"))
        assert CliRunner().invoke(build_app(), arguments, catch_exceptions=False).exit_code == 0


def test_people_answers_rule_and_pinned_checkpoints_survive(tmp_path, release, monkeypatch):
    folder = tmp_path / "trial"
    command(release, "init", folder, "--width", 200, "--base-port", free_base_port())
    settings = {path: path.read_bytes() for path in folder.glob("*.toml")}
    shown = command(release, "cluster", "show", "--cluster", folder / "cluster.toml")
    people = [record(number, reference=f"case-{number}") for number in range(1, 42)]
    writes = [*people[:2], *people[3:40], record(7, request_id="again")]  # whose answers stay true
    update = record(99, serial_id=3)

    with monkeypatch.context() as patch:
        patch.chdir(release)
        with ReleasedCluster(folder, {"PYTHONPATH": str(release), "IRIS_MPC_DEVICE": "cpu"}) as old:
            enrolled = {r["request_id"]: r for r in results(release, old, "enroll", [*people, writes[-1]])}
            pinned = json.loads(command(release, "checkpoint", "--config", old.config(0)))["batch"]
            [updated] = results(release, old, "update", [update])
            command(release, "delete", 41, "--config", old.client_config)
    assert [path.name for path in folder.glob("data/party0/checkpoints/*")] == ["v1-eyes2-shards1"]
    assert command(ROOT, "cluster", "show", "--cluster", folder / "cluster.toml") == shown
    checkpoints = command(release, "rollback", "--config", old.config(0))

    monkeypatch.chdir(tmp_path)
    page = "".join(code_blocks("upgrading.md", "console"))
    back_up, serve, *while_serving, go_back = re.findall(r"^\$ iris-mpc (.*)", page, re.MULTILINE)
    stores = {path: path.read_bytes() for path in folder.glob("data/*/store.sqlite")}
    follow(back_up)
    assert (len(stores), {path: path.read_bytes() for path in stores}) == (3, stores)

    def found(number):
        return [(match.serial_id, match.reference) for match in client.check(*eyes(number)).matches]

    assert serve == "serve --config trial/party0.toml"
    with TrialCluster(folder, {"IRIS_MPC_DEVICE": "cpu"}) as new, Client.from_config(new.client_config) as client:
        for line in while_serving:
            follow(line)
        everybody = [[] if number in (3, 41) else [(number, f"case-{number}")] for number in range(1, 42)]
        assert [found(number) for number in (*range(1, 42), 99)] == [*everybody, [(3, "case-3")]]

        # The old client's repeats, and a new request of each kind.
        replayed = results(release, new, "enroll", writes) + results(release, new, "update", [update])
        first = [*(enrolled[write["request_id"]] for write in writes), updated]
        assert replayed == [result | {"replayed": True} for result in first]
        for kind, request, status in (
            ("enroll", record(50, reference="case-50"), "enrolled"),
            ("import", record(51), "enrolled"),
            ("check", record(50), "duplicate"),
            ("verify", record(8, reference="case-8"), "verified"),
            ("update", record(9, reference="case-9"), "updated"),
        ):
            assert [result["status"] for result in results(release, new, kind, [request])] == [status]
        command(release, "delete", 42, "--config", new.client_config)
        assert (found(50), found(51)) == ([], [(43, None)])

        # The old rule has neither a slack nor swapped eyes.
        left, right = eyes(5)
        assert client.check(right, left).status == "unique"
        assert client.check(left, flipped(right, int(0.36 * right.mask.sum()))).status == "unique"
        assert client.check(left, flipped(right, int(0.34 * right.mask.sum()))).status == "duplicate"

        new.stop()
        assert not list(folder.glob("data/party0/checkpoints/v1-*"))
        with closing(open_store(new.settings(0))) as store:
            assert {bool(entry.vouchers) for entry in store.entries(range(50))} == {True}
        command(ROOT, "rollback", "--to-batch", pinned, "--config", *map(new.config, range(3)))
        new.start()
        assert (found(3), found(99), found(41)) == ([(3, "case-3")], [], [])
    assert {path: path.read_bytes() for path in settings} == settings

    follow(go_back)
    assert command(release, "rollback", "--config", old.config(0)) == checkpoints
