"""Requests go in through SNS, and results come out of it."""

import json

import numpy as np
from nacl.public import PrivateKey

from iris_mpc.config.tables import SqsSettings
from iris_mpc.upstream.sqs import groups
from iris_mpc.upstream.sqs.results import BAD_SHARES
from iris_mpc.upstream.sqs.shares import MAX_OBJECT_BYTES
from tests.support import upstream_encoder as encoder
from tests.support.model import Ask, person
from tests.support.samples import with_mask

FINE = {"error": None, "error_reason": None}
MIRROR = {"full_face_mirror_attacks_detection_enabled": True}


def uniqueness(signup_id, **fields):
    return {
        "signup_id": signup_id,
        "is_match": False,
        "serial_id": None,
        "matched_serial_ids": None,
        "matched_batch_request_ids": [],
        "full_face_mirror_attack_detected": False,
        "full_face_mirror_matched_serial_ids": None,
        **FINE,
        **fields,
    }


def test_signups(aws, consumers):
    mirrored, one_eye = [eye.mirrored() for eye in reversed(person(1, 1))], (person(1, 2)[0], person(9)[1])
    first, twin = aws.signup("a", person(1), unknown_field=1), aws.signup("b", person(1, 1))
    image = aws.signup("m", mirrored, **MIRROR)
    parties = consumers()
    assert aws.result(first) == uniqueness("a", serial_id=1)
    assert aws.result(twin) == uniqueness("b", is_match=True, matched_serial_ids=[], matched_batch_request_ids=["a"])
    in_batch = {"matched_serial_ids": [], "matched_batch_request_ids": ["a"], "full_face_mirror_attack_detected": True}
    assert aws.result(image) == uniqueness("m", is_match=True, **in_batch)
    attributes = {key: value["Value"] for key, value in aws.published[0]["MessageAttributes"].items()}
    assert attributes == {"message_type": "uniqueness", "TraceID": first, "SpanID": "7"}

    seen = {"is_match": True, "matched_serial_ids": [1]}
    attack = {"full_face_mirror_attack_detected": True, "full_face_mirror_matched_serial_ids": [1]}
    expected = {
        aws.signup("a", person(1, 2)): uniqueness("a", **seen),  # a new message, under an old id
        aws.signup("c", person(2), skip_persistence=True): uniqueness("c", matched_serial_ids=[]),
        aws.signup("d", mirrored, **MIRROR): uniqueness("d", is_match=True, matched_serial_ids=[], **attack),
        aws.signup("e", mirrored): uniqueness("e", serial_id=2),
        aws.signup("f", one_eye, or_rule_serial_ids=[1], skip_persistence=True): uniqueness("f", **seen),
        aws.signup("g", person(2), or_rule_serial_ids=None, skip_persistence=None): uniqueness("g", serial_id=3),
    }
    assert {trace: aws.result(trace) for trace in expected} == expected
    assert parties.run(Ask("check", person(2, 1)))[0].matched_serial_ids == [3]
    aws.wait_drained()


def test_the_other_kinds(aws, consumers):
    consumers({"reauth_or_rule": True}).run(Ask("enroll", person(1)), Ask("enroll", person(2)))
    half = person(1, 1)[0], person(7)[1]

    def reauth(eyes, success, matched, use_or_rule=False, **fields):
        trace = aws.send(
            "reauth", reauth_id="r", s3_key=aws.upload(eyes), serial_id=1, use_or_rule=use_or_rule, **fields
        )
        result = {"reauth_id": "r", "serial_id": 1, "success": success, "matched_serial_ids": matched}
        return trace, result | {"or_rule_used": use_or_rule, **FINE}

    def check(kind, eyes, matched):
        trace = aws.send(kind, request_id="q", s3_key=aws.upload(eyes))
        return trace, {"request_id": "q", "matched_serial_ids": matched, "matched_batch_request_ids": [], **FINE}

    def update(kind, eyes, reason=None):
        trace = aws.send(kind, request_id="q", serial_id=2, s3_key=aws.upload(eyes))
        return trace, {"request_id": "q", "serial_id": 2, "error": reason and True, "error_reason": reason}

    def delete(serial_id, reason=None):
        trace = aws.send("identity_deletion", serial_id=serial_id)
        return trace, {"serial_id": serial_id, "success": not reason, "error": reason and True, "error_reason": reason}

    for trace, expected in [
        reauth(person(2, 1), False, [2]),
        reauth(half, False, []),
        reauth(half, True, [1], use_or_rule=True, skip_persistence=True),
        check("reset_check", person(1, 2), [1]),
        reauth(half, True, [1], use_or_rule=True),
        check("recovery_check", person(1, 2), []),  # the right eye has been replaced
        update("reset_update", person(3)),
        update("recovery_update", half, "the new templates match serial id 1"),
        check("reset_check", person(3, 1), [2]),
        delete(2),
        delete(2, "serial id 2 has been deleted"),
        delete(9, "unknown serial id 9"),
        check("reset_check", person(3, 1), []),
    ]:
        assert aws.result(trace) == expected


def test_a_bad_share_at_any_party_is_an_error_from_all_three(aws, consumers):
    eyes, wrong_keys = person(1), [aws.keys[0], PrivateKey.generate(), aws.keys[2]]
    ours, others = encoder.plaintexts(eyes, aws.rng), encoder.plaintexts(eyes, aws.rng)

    def sealed(last):
        return aws.put(json.dumps(encoder.s3_object([*ours[:2], last], aws.keys)))

    keys = [
        "missing",
        aws.put("not JSON"),
        aws.upload(eyes, padding=" " * MAX_OBJECT_BYTES),
        aws.upload(eyes, wrong_keys),
        aws.upload(eyes, iris_share_0="%%%"),
        aws.upload(eyes, iris_share_1="AAAA"),
        aws.upload(eyes, iris_share_2=None),
        sealed(ours[1]),
        sealed(ours[2] | {"left_iris_code_shares": "AwAAAAAAAAA="}),
        sealed(["no", "object"]),
        sealed(others[2]),  # well-formed, but of another sharing
    ]
    traces = [aws.send("uniqueness", signup_id="bad", s3_key=key) for key in keys]
    poor = aws.signup("poor", (with_mask(eyes[0], np.arange(12800) < 5000), eyes[1]))
    good = aws.send("uniqueness", signup_id="good", s3_key=aws.upload(eyes, iris_hashes_1="0" * 64))
    parties = consumers()
    for trace in traces:
        assert aws.result(trace) == uniqueness(
            "bad", error=True, error_reason=BAD_SHARES.message, matched_batch_request_ids=None
        )
    assert "mask is too poor" in aws.result(poor)["error_reason"]
    assert aws.result(good) == uniqueness("good", serial_id=1)
    assert (parties.events("bad_share"), parties.events("hash_mismatch")) == ([4, 5, 7], [0, 1, 0])
    aws.wait_drained()


def test_keys_rotate_without_a_restart(aws, consumers):
    consumers()
    oldest = list(aws.keys)
    assert aws.result(aws.signup("a", person(1)))["serial_id"] == 1
    aws.rotate(0)
    previous = list(aws.keys)
    aws.rotate(0)
    assert aws.result(aws.signup("b", person(2)))["serial_id"] == 2
    traces = [aws.send("uniqueness", signup_id="c", s3_key=aws.upload(person(3), keys)) for keys in (oldest, previous)]
    assert [(r["error_reason"], r["serial_id"]) for r in map(aws.result, traces)] == [
        (BAD_SHARES.message, None),
        (None, 3),
    ]


def test_malformed_and_unwanted_messages_block_nobody(aws, consumers):
    aws.sqs.send_message(
        QueueUrl=aws.queues[1], MessageBody="raw", MessageGroupId="enrollment", MessageDeduplicationId="1"
    )
    aws.send("circuit_breaker", batch_size=1)
    aws.send("uniqueness", text="not JSON")
    incomplete, good = aws.send("uniqueness", signup_id="a"), aws.signup("b", person(1))
    unwanted = aws.send("identity_deletion", serial_id=1)
    parties = consumers({"message_types": SqsSettings().message_types})
    assert "missing required field `s3_key`" in aws.result(incomplete)["error_reason"]
    assert aws.result(good)["serial_id"] == 1
    assert aws.result(unwanted)["error_reason"] == "party 0 takes no identity_deletion (sqs.message_types)"
    aws.wait_drained()
    assert parties.events("malformed") == [2, 3, 2]
    assert parties.events("unlisted") == [1, 1, 1]


def test_the_look_back_is_for_uniqueness_alone_and_covers_one_more_person(aws, consumers):
    parties = consumers(match={"lookback": 2})
    parties.run(*(Ask("import", person(number)) for number in range(1, 5)))

    def half(number):
        return person(number, 1)[0], person(9)[1]

    def send(kind, number, **fields):
        return aws.send(kind, request_id="q", reauth_id="r", s3_key=aws.upload(half(number)), **fields)

    traces = [aws.signup("s", half(number), skip_persistence=True) for number in (1, 2)]
    traces += [send("reset_check", 4), send("recovery_check", 4), send("reauth", 4, serial_id=1, use_or_rule=False)]
    traces += [send("reauth", 1, serial_id=1, use_or_rule=True, skip_persistence=True)]
    assert [aws.result(trace)["matched_serial_ids"] for trace in traces] == [[], [2], [], [], [], [1]]
    assert [result.matched_serial_ids for result in parties.run(Ask("check", half(2)), Ask("check", half(3)))] == [
        [],
        [3],
    ]
    assert aws.result(send("reset_update", 4, serial_id=1))["error"] is None


def test_one_eye_neither_passes_a_reauth_without_luc_nor_bars_an_enrolment(aws, consumers):
    parties = consumers(match={"max_candidates": 2})
    parties.run(*(Ask("import", (person(1)[0], person(number)[1])) for number in range(1, 4)))
    half = person(1, 1)[0], person(9)[1]
    result = aws.result(aws.send("reauth", reauth_id="r", s3_key=aws.upload(half), serial_id=1, use_or_rule=True))
    assert (result["success"], result["error_reason"]) == (False, "LUC is not enabled for use_or_rule")
    assert aws.result(aws.signup("a", half))["serial_id"] == 4


def test_each_item_of_a_batch_message_gets_its_result_in_order(aws, consumers, monkeypatch):
    monkeypatch.setattr(groups, "MAX_RUN", 2)
    items = [
        {"message_type": "uniqueness", "signup_id": "a", "s3_key": aws.upload(person(1))},
        {"message_type": "unheard_of"},
        {"message_type": "identity_deletion", "serial_id": 1},
        {"message_type": "uniqueness", "signup_id": "a", "s3_key": aws.upload(person(1, 1))},
        {"message_type": "identity_deletion", "serial_id": 1},
    ]
    aws.send("batch_message", text=encoder.batch_message(items))
    after = aws.signup("b", person(2))
    parties = consumers()
    assert aws.result(after)["serial_id"] == 3
    aws.wait_drained()
    results = [
        (wrapper["MessageAttributes"]["message_type"]["Value"], result["serial_id"], result["error"])
        for wrapper in aws.published
        if (result := json.loads(wrapper["Message"]))["node_id"] == 1
    ]
    deletion = "identity_deletion"
    assert results[:4] == [("uniqueness", 1, None), (deletion, 1, None), ("uniqueness", 2, None), (deletion, 1, True)]
    assert (parties.events("malformed"), parties.events("deleted")) == ([1, 1, 1], [2, 2, 2])
