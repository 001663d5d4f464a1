"""The tables of a party's settings file, and the kinds of value in it. Docstrings become docs/configuration.md."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from iris_mpc.api import DEFAULT_ORGANISATION
from iris_mpc.iris.settings import Section


def _not_a_switch(value: object) -> object:
    """Refuses `true`, which pydantic would read as the number 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


CLIENT_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

Right = Literal[
    "enroll", "check", "verify", "update", "delete", "import", "replace", "adjudicate", "list", "audit", "administer"
]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_switch)]
Seconds = Annotated[float, Field(gt=0, le=86_400), BeforeValidator(_not_a_switch)]
ClientName = Annotated[str, Field(pattern=CLIENT_NAME)]
OrganisationName = Annotated[str, Field(pattern=CLIENT_NAME)]
TokenHash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class ClientSettings(Section):
    """Who one client is, what it may ask for, and how often."""

    token_sha256: tuple[TokenHash, ...] = Field(min_length=1, repr=False)
    """The SHA-256 of each token that this client may show to this party. List two during a rotation."""
    rights: tuple[Right, ...]
    """What it may do: kinds of request such as enroll and check, replace, adjudicate, list, audit and administer."""
    organisation: OrganisationName = DEFAULT_ORGANISATION
    """Whose people it stores and may change. It must be the same at all three parties."""
    requests_per_hour: Count = 20_000_000
    """The rate at which the client's budget refills."""
    burst: Count = 200_000
    """The most requests that the budget saves up."""


class CheckpointSettings(Section):
    """How often the cluster takes a point to roll back to, and flushes its cache."""

    interval: Literal["auto"] | Count = "auto"
    """Batches that change people between two checkpoints. "auto" picks the fewest that `max_overhead` allows."""
    max_overhead: float = Field(default=0.05, gt=0, le=1)
    """The share of time that batches may stall for checkpoints when the interval is "auto"."""


MessageType = Literal[
    "uniqueness", "reauth", "reset_check", "recovery_check", "reset_update", "recovery_update", "identity_deletion"
]


class SqsSettings(Section):
    """The intake that takes the requests of worldcoin/iris-mpc from a queue."""

    queue_url: str | None = Field(default=None, pattern=r"^https?://\S+\.fifo$")
    """This party's FIFO queue of worldcoin/iris-mpc requests. Setting it turns the SQS intake on."""
    results_topic_arn: str | None = Field(default=None, pattern=r"^arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]+:\S+\.fifo$")
    """The FIFO topic for results."""
    shares_bucket: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]+$")
    """The S3 bucket with the sealed shares."""
    statistics_bucket: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]+$")
    """The S3 bucket for the histograms of both eyes, if statistics are collected. By default, that of the shares."""
    environment: str | None = Field(default=None, pattern=r"^[A-Za-z0-9/_+=.@-]+$")
    """The private key is the secret ENVIRONMENT/iris-mpc/ecdh-private-key-PARTY in Secrets Manager."""
    region: str | None = None
    """The region of the queue, the bucket and the secret. By default, that of the topic."""
    endpoint_url: str | None = None
    """Replaces AWS's endpoints, as for an emulator."""
    message_types: tuple[MessageType, ...] = ("uniqueness",)
    """The kinds of request to run. One that any party leaves out gets an error result."""
    organisation: OrganisationName = DEFAULT_ORGANISATION
    """Whose people it enrols and may change. It must be the same at all three parties."""
    reauth_or_rule: bool | None = None
    """Whether a `reauth` may pass on one eye, with `use_or_rule`. By default, only if `match.lookback` is set."""
    start_empty: bool = False
    """Take requests while the database is empty. Otherwise they wait in the queue for `iris-mpc migrate`."""
    visibility_timeout: Count = Field(default=30, le=3600)
    """Seconds until the messages that a crashed party held are delivered again. A running party extends it."""
    share_timeout: Seconds = 300
    """Seconds for which an S3 object that fails while others work is tried again, before it gets an error result."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = ("queue_url", "results_topic_arn", "shares_bucket", "environment")
        if 0 < len(missing := [name for name in needed if getattr(self, name) is None]) < len(needed):
            raise ValueError(f"the SQS intake also needs {', '.join(missing)}")
        return self
