"""Parsing and rendering, without a queue."""

import base64
import hashlib
import json
from contextlib import suppress
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iris_mpc.api import MAX_REQUEST_ID_LEN, Result
from iris_mpc.config.tables import MessageType
from iris_mpc.refusals import Refusal
from iris_mpc.upstream.sqs import envelope, results
from iris_mpc.upstream.sqs.aws import MAX_PUBLISH_BYTES
from iris_mpc.upstream.sqs.message import MessageKey, Pending
from iris_mpc.upstream.sqs.procedure import SqsAnswer
from iris_mpc.upstream.sqs.requests import MAX_ID_LEN, MalformedError, Notification, decode, parse
from tests.support import upstream_encoder as encoder

TYPES = get_args(MessageType)
FIELDS = {"signup_id": "s", "reauth_id": "r", "request_id": "q", "serial_id": 3, "s3_key": "k", "use_or_rule": True}
VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=4)


def notification(message_type, message, sequence="1", **attributes):
    values = {key: {"Value": value} for key, value in {"message_type": message_type, **attributes}.items()}
    wrapper = {"MessageId": "m", "SequenceNumber": sequence, "Message": message, "MessageAttributes": values}
    return decode(json.dumps(wrapper), Notification, "it")


def request(message_type, **fields):
    return parse(notification(message_type, json.dumps(FIELDS | fields)))


@pytest.mark.parametrize(
    ("message_type", "expected"),
    [
        (
            "reauth",
            {"reauth_id": "r", "serial_id": 3, "success": False, "matched_serial_ids": [], "or_rule_used": True},
        ),
        ("recovery_check", {"request_id": "q", "matched_serial_ids": None, "matched_batch_request_ids": None}),
        ("reset_update", {"request_id": "q", "serial_id": 3}),
        ("identity_deletion", {"serial_id": 3, "success": False}),
    ],
)
def test_an_error_result_has_every_field(message_type, expected):
    asked = request(message_type)
    result = json.loads(results.render(asked, results.failure(asked, Refusal("code", "why")), 2))
    assert result == {"node_id": 2, "error": True, "error_reason": "why", **expected}


def test_the_longest_result_fits_one_publication():
    longest, many = "\U0001f600" * MAX_ID_LEN, list(range(2**32 - 100_000, 2**32))
    answer = SqsAnswer(Result("s", "duplicate", None, many, many), dict.fromkeys(many[:1024], longest))
    assert len(results.render(request("uniqueness", signup_id=longest), answer, 0)) < MAX_PUBLISH_BYTES - 4096


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"s3_key": None}, "s3_key"),
        ({"s3_key": "k" * 1025}, "length <= 1024"),
        ({"skip_persistence": "yes"}, "skip_persistence"),
        ({"or_rule_serial_ids": [1] * 1025}, "length <= 1024"),
        ({"or_rule_serial_ids": [-1]}, ">= 0"),
    ],
)
def test_a_request_that_can_be_named_gets_its_error(fields, message):
    assert message in request("uniqueness", **fields).error


@pytest.mark.parametrize(
    "message",
    ["", "[]", "{}", '{"signup_id": "\\ud800"}', '{"x": ' + "[" * 200_000, f'{{"signup_id": "{"s" * 129}"}}'],
    ids=lambda message: message[:20],
)
def test_one_that_cannot_is_malformed(message):
    with pytest.raises(MalformedError):
        parse(notification("uniqueness", message))


def test_only_attributes_that_sns_would_accept_are_repeated():
    for bad in ("", 7, "a\0", "t" * 300):
        asked = parse(notification("reauth", json.dumps(FIELDS), TraceID=bad, SpanID="7", Other="x"))
        assert asked.attributes == {"message_type": "reauth", "SpanID": "7"}


@given(st.sampled_from(TYPES), st.dictionaries(st.sampled_from([*FIELDS, "or_rule_serial_ids", "x"]), VALUES))
def test_any_values_give_a_request_or_an_error(message_type, fields):
    with suppress(MalformedError):
        asked = request(message_type, **fields)
        assert asked.error or asked.s3_key or asked.kind.name == "delete"
        assert json.loads(results.render(asked, results.failure(asked, Refusal("code", "why")), 0))["error"]


def test_queue_ids_keep_the_order_and_tell_contents_apart():
    numbers = ["9", "10", "10000000000000003000", "9" * 24, str(2**128 - 1)]
    keys = [MessageKey.of("group", notification("reauth", "{}", number)) for number in numbers]
    assert keys == sorted(keys)
    jobs = [Pending(None, key._replace(item=item), request("reauth")).job("ours") for key in keys for item in (0, 1)]
    assert {len(job.queue_id) for job in jobs} == {MAX_REQUEST_ID_LEN}
    assert len({job.queue_id for job in jobs}) == len(jobs)
    for unknown in ("", "x", str(2**128), "9" * 5000):
        assert not any(MessageKey.of("group", notification("reauth", "{}", unknown)).sequence)
    same = notification("reauth", "{}", "9")
    assert (
        MessageKey.of("group", msgspec.structs.replace(same, message="{ }")) != keys[0] == MessageKey.of("group", same)
    )


def test_a_stored_answer_of_release_0_1_0_is_found_under_the_same_key():
    job = Pending(None, MessageKey.of("g", notification("reauth", "{}")), request("reset_update")).job("default")
    assert job.key == hashlib.sha256(msgspec.msgpack.encode(("sns m", "update", "q"))).digest()[:20]


def test_a_batch_message_is_bounded():
    def unpack(text):
        return envelope.requests_in(notification("batch_message", text))

    def packed(data):
        return json.dumps({"data": base64.b64encode(data).decode()})

    item = {"message_type": "identity_deletion", "serial_id": 1}
    assert len(unpack(encoder.batch_message([item] * envelope.MAX_ITEMS))) == envelope.MAX_ITEMS
    whole = json.dumps({"items": [item]}).encode().ljust(envelope.MAX_UNPACKED_BYTES)
    assert unpack(packed(encoder.compress(whole)))[0].serial_id == 1
    for text, message in [
        (encoder.batch_message([item] * (envelope.MAX_ITEMS + 1)), "has 10,001 items"),
        (encoder.batch_message([]), "has 0 items"),
        (packed(encoder.compress(whole + b" ")), "unpacks to more than"),
        (packed(encoder.compress(whole)[:-3]), "not one whole zstd frame"),
        (packed(b"something else"), "not zstd"),
        (packed(encoder.compress(b"[]")), "content is malformed"),
        ('{"data": "%"}', "batch is malformed"),
    ]:
        with pytest.raises(MalformedError, match=message):
            unpack(text)
    nested, fine = unpack(encoder.batch_message([{"message_type": "batch_message", "data": ""}, item]))
    assert (type(nested), fine.sns_id) == (MalformedError, "m:1")
