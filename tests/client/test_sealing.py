"""Sealed records, from the laptop's file to one party's queue. test_end_to_end.py sends them to three real parties."""

import base64
import hashlib
import json
import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
from typer.testing import CliRunner

from iris_mpc import Client, Person, read_people
from iris_mpc.admin import provision
from iris_mpc.api import Submission
from iris_mpc.cli import build_app
from iris_mpc.client.config import ClientConfig
from iris_mpc.client.split import prepare
from iris_mpc.config.keyring import KEPT_DAYS
from iris_mpc.errors import ConfigError
from iris_mpc.service.http import parse
from iris_mpc.service.http.unseal import unseal
from tests.support.clusters import new_cluster
from tests.support.front import serving
from tests.support.samples import eyes, json_lines, people, record, with_mask

APP = build_app()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """It is not running."""
    cluster = new_cluster(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IRIS_MPC_CONFIG", str(cluster.client_config))
    return cluster


def sealed(cluster, *persons, path="day"):
    client = Client.from_config(cluster.client_config)
    assert {result.status for result in client.seal(persons, path)} == {"sealed"}
    return client.sealer, list(read_people(path))


def opened(settings, request, client="trial"):
    """One party's parts, or the code of its refusal."""
    body = msgspec.json.encode(Submission("0" * 32, [request]))
    submission, refusals = unseal(parse.decode(body), client, settings)
    if refusals:
        return refusals[0].code
    return np.array([list(base64.b64decode(getattr(submission.requests[0], side))) for side in ("left", "right")])


def test_only_the_three_parties_together_have_the_template(cluster):
    person = Person(*eyes(1), reference="é")
    sealer, (read,) = sealed(cluster, person)
    copies = sealer.prepare("enroll", read).copies
    parts = [opened(cluster.settings(party), copy) for party, copy in enumerate(copies)]
    plain = np.array([eye.packed().ravel() for eye in eyes(1)])
    assert (parts[0] ^ parts[1] ^ parts[2] == plain).all()
    for part in parts:
        assert 0.48 < np.unpackbits((part ^ plain).astype(np.uint8)).mean() < 0.52
    on_disk = b"".join(part for side in ("left", "right") for part in getattr(read.left.record.sealed, side))
    assert not any(bytes(secret[0, :16].tolist()) in on_disk for secret in (plain, *parts))
    assert (cluster.directory.parent / "day").stat().st_mode & 0o777 == 0o600


def test_a_line_is_as_the_api_page_describes_it(cluster, tmp_path):
    """Sealed files outlive releases, and other clients follow that page."""
    sealed(cluster, Person(*eyes(1), reference="é"))
    line, settings = json.loads((tmp_path / "day").read_text())["sealed"], cluster.settings(2)
    key = load_pem_private_key(settings.key_file.read_bytes(), None)
    point = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    texts = ["iris-mpc sealed part 1", settings.cluster.id, "2", "trial", "right", "2", line["record"], "", "é"]
    suite = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
    part = suite.decrypt(base64.b64decode(line["right"][2]), key, hashlib.sha256("\0".join(texts).encode()).digest())
    assert (len(part), line["keys"][2]) == (3200, hashlib.sha256(point).hexdigest()[:16])


def test_a_part_opens_for_nothing_but_what_it_was_sealed_for(cluster):
    sealer, (first, second) = sealed(cluster, *(Person(*eyes(n), serial_id=1, reference="a") for n in (1, 2)))
    (own, neighbours, _), other = sealer.prepare("update", first).copies, sealer.prepare("update", second).copies[0]
    settings, change = cluster.settings(0), msgspec.structs.replace
    forged = [
        change(own, reference="b"),
        change(own, reference=None),
        change(own, serial_id=2),
        change(own, reference="b", seal=change(own.seal, reference="b")),
        change(own, serial_id=2, seal=change(own.seal, serial_id=2)),
        change(own, left=other.left),
        change(own, left=own.right, right=own.left),
        change(own, right=None),
        change(own, left=own.left[:-1]),
        change(own, left=b""),
        neighbours,
    ]
    assert [opened(settings, request) for request in forged] == ["bad_seal"] * len(forged)
    assert opened(settings, own, "another") == "bad_seal"
    elsewhere = replace(settings.origin, cluster=settings.cluster.model_copy(update={"id": "other"}))
    assert opened(settings.with_origin(elsewhere), own) == "bad_seal"
    assert opened(settings, own).shape == (2, 3200)


def test_the_client_says_what_is_wrong_with_a_line(cluster, tmp_path):
    sealer, (person, other) = sealed(cluster, *people(2))
    line = json.loads((tmp_path / "day").read_text().splitlines()[0])
    edits = [
        ({"reference": "x"}, "has changed"),
        ({"request_id": "x"}, "has changed"),
        ({"sealed": line["sealed"] | {"client": "x"}}, "sealed by client x"),
        ({"sealed": line["sealed"] | {"cluster": "x"}}, "another cluster"),
    ]
    (tmp_path / "edited").write_text(json_lines([line | edit for edit, _ in edits] + [line | {"sealed": 1}]))
    *edited, damaged = read_people("edited")
    for read, (_, cause) in zip(edited, edits, strict=True):
        assert cause in sealer.prepare("enroll", read).error
    assert "line 5: the sealed record is damaged" in damaged.error
    assert "go together" in sealer.prepare("check", replace(person, right=other.right)).error
    assert "has changed" in sealer.prepare("verify", replace(person, serial_id=3)).error


def test_a_record_is_the_same_write_however_often_it_is_sealed(cluster, tmp_path):
    person = Person(*eyes(1), reference="a")
    (sealer, (first,)), (_, (second,)) = sealed(cluster, person), sealed(cluster, person, path="again")
    (tmp_path / "resent").write_text(json_lines([json.loads((tmp_path / "day").read_text()) | {"resend": 1}]))
    key = bytes.fromhex(ClientConfig.load(cluster.client_config).binding_key)

    def write(request):
        return request.copies[0].request_id, request.copies[0].binding

    for kind in ("enroll", "import", "update"):
        assert write(sealer.prepare(kind, first)) == write(sealer.prepare(kind, second))
        assert write(sealer.prepare(kind, first))[0] != write(sealer.prepare(kind, *read_people("resent")))[0]
    assert write(sealer.prepare("import", first)) == write(prepare("import", person, cluster.settings(0).cluster, key))


def test_a_file_opens_through_a_rotation_and_for_the_stated_time_after(cluster):
    def publish(card):
        settings = cluster.settings(0)
        settings.cluster_file.write_text(provision.replace_card(settings.cluster, card).dump())

    def request(path):
        sealer, (person,) = sealed(cluster, *people(1), path=path)
        return sealer.prepare("check", person).copies[0]

    def opens():
        return [not isinstance(opened(cluster.settings(0), one), str) for one in (before, during)]

    before = request("before")
    publish(provision.begin_rotation(cluster.settings(0), 10))
    during = request("during")
    assert opens() == [True, True]
    publish(provision.finish_rotation(cluster.settings(0)))
    (kept,) = cluster.directory.glob("keys/party0.key.retired.*")
    assert opens() == [True, True] and kept.stat().st_mode & 0o777 == 0o600
    for age, expected in ((KEPT_DAYS, True), (KEPT_DAYS + 1, False)):
        kept = kept.rename(kept.with_name(f"party0.key.retired.{datetime.now(UTC).date() - timedelta(age)}.0"))
        assert opens() == [expected, True]
    assert opened(cluster.settings(0), before) == "unknown_seal_key"
    publish(provision.begin_rotation(cluster.settings(0), 10))
    provision.finish_rotation(cluster.settings(0))
    assert not kept.exists()


def test_a_part_that_does_not_open_travels_with_its_job_alone(tmp_path):
    with serving(tmp_path) as front:
        sealer, persons = sealed(front.cluster, *people(2), path=tmp_path / "day")
        good, bad = (msgspec.to_builtins(sealer.prepare("check", person).copies[0]) for person in persons)
        front.queue(good, bad | {"left": "!"})
        assert [job.refusal and job.refusal.code for job in front.jobs()] == [None, "bad_seal"]


def seal(*arguments, out="day"):
    result = CliRunner().invoke(APP, ["seal", *arguments, "-o", out, "--json"], catch_exceptions=False)
    rows = map(json.loads, result.stdout.splitlines())
    return result.exit_code, [row["error_code"] or ("replayed" if row["replayed"] else row["status"]) for row in rows]


def test_sealing_all_day_checks_at_once_and_loses_nothing(cluster, tmp_path):
    poor = with_mask(eyes(3)[0], np.zeros(12800, bool)).serialize()
    old = eyes(5)[0].serialize() | {"iris_code_version": "v9"}
    bad = [record(3, left=poor), record(4, left=None), record(5, left=old, right=None), {"x": 1}]
    (tmp_path / "a").write_text(json_lines([record(1, name="Ann"), *bad]))
    (tmp_path / "b").write_text(json_lines([record(1), record(2)]))
    assert seal("a") == (1, ["sealed", "poor_mask", "missing_eye", "missing_eye", "bad_request"])
    morning = (tmp_path / "day").read_bytes()
    (tmp_path / "day").write_bytes(morning + morning[:500])  # the power failed in the next write
    assert seal("b") == (0, ["replayed", "sealed"])
    assert (tmp_path / "day").read_bytes().startswith(morning) and b'"Ann"' not in morning
    assert [getattr(read, "status", read.request_id) for read in read_people("day")] == ["1", "rejected", "2"]
    assert seal("day", out="merged") == (1, ["sealed", "bad_request", "sealed"])

    shutil.copy("b", "plain")
    for out, cause in (("b", "one of the input files"), ("plain", "other things"), ("-", "needs a file")):
        with pytest.raises(ConfigError, match=cause):
            seal("b", out=out)
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_record_that_cannot_be_read_is_still_named_by_its_reference(cluster, tmp_path):
    (tmp_path / "a").write_text(json_lines([{"reference": "case-7", "left": None}]))
    [result] = Client.from_config(cluster.client_config).seal(read_people("a"), "day")
    assert (result.status, result.reference) == ("rejected", "case-7")


def test_known_matches_stay_with_a_record_that_is_sealed(cluster):
    sealer, persons = sealed(cluster, Person(*eyes(1)), Person(*eyes(1), known_matches=[7]))
    assert [sealer.prepare("enroll", person).copies[0].known_matches for person in persons] == [(), (7,)]


def test_an_interruption_keeps_what_was_read_and_a_full_disk_leaves_no_half_line(cluster, tmp_path, monkeypatch):
    def interrupted():
        yield from people(2)
        raise KeyboardInterrupt

    client = Client.from_config(cluster.client_config)
    with pytest.raises(KeyboardInterrupt):
        client.seal(interrupted(), "day")
    before, write = (tmp_path / "day").read_bytes(), os.write
    assert [person.request_id for person in read_people("day")] == ["0", "1"]

    def fill(descriptor, data):
        write(descriptor, data[:100])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="No space"):
        patch.setattr(os, "write", fill)
        client.seal(people(3), "day")
    assert (tmp_path / "day").read_bytes() == before
