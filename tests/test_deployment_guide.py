"""Runs the commands of docs/deployment.md in four folders, and then the recipe of docs/api.md on that cluster."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path

import httpx
import numpy as np
from typer.testing import CliRunner

from iris_mpc import Client
from iris_mpc.cli import build_app
from iris_mpc.client.config import ClientConfig
from iris_mpc.cluster.file import Cluster
from iris_mpc.cluster.tls import pinned_context
from iris_mpc.iris import synthetic
from iris_mpc.tools.trial import Ports, free_base_port
from tests.support.front import eventually

DOCS = Path(__file__).parents[1] / "docs"
OPERATORS = ("north", "east", "south")


class Reader:
    """Types the commands, on loopback, and carries the public files between the folders."""

    def __init__(self, root, stack):
        self.root, self.stack, self.app = root, stack, build_app()
        base = free_base_port()
        self.ports = {name: Ports.of(party, base) for party, name in enumerate(OPERATORS)}
        self.serving = []
        for who in (*OPERATORS, "client"):
            (root / who).mkdir()

    def type(self, who, command):
        if ports := self.ports.get(who):
            api, peer = f"127.0.0.1:{ports.api}", f"127.0.0.1:{ports.peer}"
            local = f"--api-url https://{api} --api-listen {api} --peer-address {peer} --peer-listen {peer}"
            command = re.sub(r"--host \S+", f"{local} --monitor-listen 127.0.0.1:{ports.monitor}", command)
        words = shlex.split(command)
        if words[0] == "serve":
            return self.serve(who, words)
        with chdir(self.root / who):
            result = CliRunner().invoke(self.app, words, catch_exceptions=False)
        assert result.exit_code == 0, f"{who}$ {command}\n{result.output}"
        return self.carry(who)

    def serve(self, who, words):
        process = subprocess.Popen(
            [sys.executable, "-m", "iris_mpc", *words], cwd=self.root / who, env=os.environ | {"IRIS_MPC_DEVICE": "cpu"}
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        self.serving.append(process)
        if len(self.serving) == 3:
            eventually(lambda: all(self.watch(name, "/readyz") == "ready\n" for name in OPERATORS), 200)

    def watch(self, who, path):
        assert all(process.poll() is None for process in self.serving)
        try:
            return httpx.get(f"http://127.0.0.1:{self.ports[who].monitor}{path}", trust_env=False, verify=False).text
        except httpx.TransportError:
            return None

    def has_met_again(self, who):
        """A party counts a meeting a moment before it is ready."""
        return (
            "iris_mpc_epochs_total 1.0" not in self.watch(who, "/metrics") and self.watch(who, "/readyz") == "ready\n"
        )

    def carry(self, who):
        for card in (self.root / "client").glob("*.client-card.toml"):
            for operator in OPERATORS:
                shutil.copy(card, self.root / operator)
        if who in OPERATORS:
            for other in OPERATORS:
                shutil.copy(self.root / who / "card.toml", self.root / other / f"{who}.card.toml")
            if (self.root / who / "cluster.toml").exists():
                shutil.copy(self.root / who / "cluster.toml", self.root / "client")


def send_by_hand(file, kind, left, right):
    """As a client in another language would. Returns the three parties' results."""
    recipe = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)[1], recipe)
    config, attempt = ClientConfig.load(file), secrets.token_hex(16)

    def post(card, token, left, right):
        body = {"attempt": attempt, "requests": [{"kind": kind, "request_id": "r", "left": left, "right": right}]}
        with httpx.Client(verify=pinned_context(card.certificates), trust_env=False, timeout=200) as http:
            return http.post(f"{card.api_url}/v1/requests", json=body, headers={"Authorization": f"Bearer {token}"})

    parts = [recipe["split"](eye.serialize()) for eye in (left, right)]
    with ThreadPoolExecutor(3) as pool:
        responses = pool.map(post, Cluster.load(config.cluster_file).parties, config.tokens, *parts)
        return [response.json().get("results", response.status_code) for response in responses]


def test_one_client_takes_four_commands_and_five_take_eight():
    section = (DOCS / "deployment.md").read_text().split("## Clients\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```console\n(.*?)```", section, re.DOTALL)
    counts = [(block.count("client new"), block.count("$") + 2 * block.count("each$")) for block in blocks]
    assert counts[:2] == [(1, 4), (5, 8)]


def test_three_operators_and_a_client_get_through_the_guides(tmp_path):
    commands = re.findall(r"^(\w+)\$ iris-mpc (.*)$", (DOCS / "deployment.md").read_text(), re.MULTILINE)
    with ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for prompt, command in commands:
            for who in OPERATORS if prompt == "each" else [prompt]:
                reader.type(who, command)
        eventually(lambda: all(map(reader.has_met_again, OPERATORS)))  # the links of the old key have ended

        with Client.from_config(tmp_path / "client" / "clinic.toml") as client:
            assert client.status().ready

        person = synthetic.person(np.random.default_rng(1), 256)
        with Client.from_config(tmp_path / "client" / "next.toml") as client:
            assert client.enroll(*person).serial_id == 1
        results = send_by_hand(tmp_path / "client" / "next.toml", "check", *person)
        assert [result["matched_serial_ids"] for (result,) in results] == [[1]] * 3
        assert send_by_hand(tmp_path / "client" / "client.toml", "check", *person) == [401] * 3

        reader.serving[1].terminate()  # the next meeting has to use north's new key
        assert reader.serving.pop(1).wait(60) == 0
        reader.type("east", "serve --config party.toml")

    old, new = (ClientConfig.load(tmp_path / "client" / name) for name in ("client.toml", "next.toml"))
    assert old.binding_key == new.binding_key
    for who in OPERATORS:
        kept = b"".join(path.read_bytes() for path in (tmp_path / who).iterdir() if path.is_file())
        assert not any(token.encode() in kept for token in (*old.tokens, *new.tokens))
