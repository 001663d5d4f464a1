from typing import get_args

import pytest

from iris_mpc.config.tables import MessageType
from tests.support import cloud
from tests.support.brisk import brisk  # noqa: F401
from tests.support.intake_cluster import Parties


@pytest.fixture(scope="module")
def moto():
    with pytest.MonkeyPatch.context() as patch, cloud.serving(patch) as server:
        yield server


@pytest.fixture
def aws(moto):
    yield cloud.Deployment(moto)
    moto.refuse = lambda operation, request: None


@pytest.fixture
def consumers(tmp_path, aws):
    """A function that starts three parties on the deployment's queues."""
    parties = Parties(tmp_path / "cluster")

    def start(sqs=None, **settings):
        for party in range(3):
            parties.configure(
                party,
                sqs=aws.settings(party, **{"start_empty": True, "message_types": get_args(MessageType), **(sqs or {})}),
                **settings,
            )
        parties.wait_ready()
        return parties

    yield start
    parties.__exit__()
