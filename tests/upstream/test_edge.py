"""The package stays at the edge, and its extra stays optional."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from iris_mpc.config.settings import load_settings
from iris_mpc.config.tables import SqsSettings
from iris_mpc.errors import ConfigError
from iris_mpc.upstream.intakes import extension
from tests.support.clusters import new_cluster
from tests.support.front import request, serving

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config" / "sqs.toml").read_text()
SQS = tomllib.loads(EXAMPLE)["sqs"]


def test_only_the_commands_import_it():
    package = ROOT / "iris_mpc"
    pattern = re.compile(r"iris_mpc\.upstream|^\s*(from|import) .*\b(upstream|boto3|botocore|nacl)\b", re.MULTILINE)
    users = {file.relative_to(package).parts[0] for file in package.rglob("*.py") if pattern.search(file.read_text())}
    assert users == {"admin", "cli", "upstream"}


def test_the_aws_extra_is_needed_only_once_configured(tmp_path):
    cluster = new_cluster(tmp_path)
    cluster.configure(1, sqs=SQS)
    script = (
        "import sys; sys.modules['boto3'] = sys.modules['nacl'] = None\n"
        "from iris_mpc.config.settings import load_settings\n"
        "from iris_mpc.upstream.intakes import extension\n"
        "for file in sys.argv[1:]: print(len(extension(load_settings(file)).intakes))"
    )
    command = [sys.executable, "-c", script, cluster.config(0), cluster.config(1)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "1\n"
    assert "ConfigError: [sqs] needs the `aws` extra, for boto3" in done.stderr


def test_an_intake_can_put_clients_on_hold(tmp_path):
    with serving(tmp_path) as front:
        front.service.health.gates.append(lambda: "migrating")
        response = front.post(request())
        assert (response.status_code, response.json()) == (503, {"error": "not ready: migrating"})


def test_the_intake_refuses_another_width(tmp_path):
    with pytest.raises(ConfigError, match="200 columns wide, and this cluster's width is 256"):
        extension(new_cluster(tmp_path, width=256, sqs=SQS).settings(0))


@pytest.mark.parametrize(
    ("sqs", "message"),
    [
        ({"queue_url": SQS["queue_url"]}, "also needs results_topic_arn, shares_bucket, environment"),
        (SQS | {"queue_url": "https://sqs.example/1/standard"}, r"sqs.queue_url: .*fifo"),
        (SQS | {"message_types": ["enroll"]}, "sqs.message_types"),
    ],
)
def test_wrong_settings_are_named(tmp_path, sqs, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(new_cluster(tmp_path).config(0), sqs=sqs)


def test_the_example_shows_the_true_defaults():
    uncommented, count = re.subn(r"^# (\w+ = )", r"\1", EXAMPLE, flags=re.MULTILINE)
    assert count and SqsSettings(**tomllib.loads(uncommented)["sqs"]) == SqsSettings(**SQS)
