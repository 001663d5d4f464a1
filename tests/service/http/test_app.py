import threading
from concurrent.futures import Future

import msgspec
import pytest

from iris_mpc.api import PartyStatus, Result
from iris_mpc.errors import IrisMpcError
from iris_mpc.party.batch.job import Answer
from iris_mpc.party.commands.table import TakeCheckpoint
from iris_mpc.party.queue.notices import NoticeBoard
from iris_mpc.service.http import body, fairness, intake, parse
from iris_mpc.service.http.mismatch import StuckSubmissions
from tests.support.front import eventually, request, submission


def test_results_come_in_order_once_all_are_settled(front):
    response = front.queue(request("enroll", "a"), request("check", "b", left=None), request("delete", "c"))
    first, bad, last = front.jobs()
    front.inbox.answer(bad, Answer(bad.refusal.result(bad.request_id)))
    front.inbox.answer(last, Answer(Result("c", "deleted", 1)))
    assert not response.done()
    front.inbox.answer(first, Answer(Result("a", "enrolled", 2)))
    results = response.result().json()["results"]
    assert [(r["request_id"], r["status"]) for r in results] == [("a", "enrolled"), ("b", "rejected"), ("c", "deleted")]


def test_a_full_submission_goes_through(front):
    person = request("import")
    with front.answering():
        response = front.post(*(person | {"request_id": str(i)} for i in range(1024)))
    assert [result["request_id"] for result in response.json()["results"]] == [str(i) for i in range(1024)]


def test_a_bad_request_is_queued_too_so_that_it_reaches_the_trail(front):
    response = front.queue(request(left=None))
    assert [job.refusal.code for job in front.jobs()] == ["missing_eye"]
    front.answer_all()
    assert response.result().json()["results"][0]["status"] == "rejected"


def test_one_failed_job_gives_up_the_rest(front):
    response = front.queue(request(), request())
    front.inbox.withdraw(front.jobs()[:1], "the epoch ended")
    assert (response.result().status_code, response.result().json()) == (503, {"error": "the epoch ended"})
    assert not front.jobs()


def test_a_repeated_attempt_leaves_the_first_alone(front):
    sent = submission(request())
    first = front.pool.submit(front.call, "POST", "/v1/requests", json=sent)
    eventually(front.jobs)
    assert front.call("POST", "/v1/requests", json=sent).status_code == 503
    front.answer_all()
    assert first.result().status_code == 200


def test_a_party_that_is_not_ready_says_why(front):
    front.monitor.not_ready = "party 2 has not connected"
    response = front.post(request())
    assert (response.status_code, response.json()) == (503, {"error": "not ready: party 2 has not connected"})
    status = msgspec.json.decode(front.call("GET", "/v1/status").content, type=PartyStatus)
    assert (status.ready, status.reason) == (False, "party 2 has not connected")
    assert (status.wanted_batch_size, status.batch_size_source) == (64, "party0.toml")


@pytest.mark.parametrize(("method", "path", "status"), [("GET", "/", 404), ("GET", "/v1/requests", 405)])
def test_every_error_is_a_problem(front, method, path, status):
    response = front.call(method, path)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_an_announced_oversized_body_is_refused_unread(front):
    with front.connect() as connection:
        connection.sendall(front.head(f"Authorization: Bearer {front.token}", f"Content-Length: {10**12}"))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("module", "limit", "status"), [(body, "MAX_BODY_BYTES", 413), (fairness, "MAX_CLIENT_BYTES", 503)]
)
def test_a_chunked_body_is_bounded_too(front, monkeypatch, module, limit, status):
    monkeypatch.setattr(module, limit, 50_000)
    assert front.call("POST", "/v1/requests", content=iter([b" " * 10_000] * 20)).status_code == status
    with front.answering():
        assert front.post(request()).status_code == 200


def test_a_body_that_stalls_is_given_up(front, monkeypatch):
    monkeypatch.setattr(body, "MAX_SILENCE_S", 0.05)
    with front.connect() as connection:
        connection.sendall(front.head(f"Authorization: Bearer {front.token}", "Content-Length: 10") + b"{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_one_client_cannot_hold_every_connection(front, monkeypatch):
    monkeypatch.setattr(fairness, "MAX_CLIENT_OPEN", 1)
    first = front.queue(request())
    assert "open already" in front.post(request()).json()["error"]
    with front.answering():
        assert first.result().status_code == front.post(request()).status_code == 200


def test_operator_commands_reach_the_party(front):
    class Party:
        def command(self, command):
            future = Future()
            future.set_result({"batch": 7}) if command == TakeCheckpoint() else future.set_exception(
                IrisMpcError("busy")
            )
            return future

    front.service._life.work = Party()
    assert front.call("POST", "/v1/checkpoint").json() == {"batch": 7}
    refused = front.call("POST", "/v1/refresh")
    assert (refused.status_code, refused.json()) == (409, {"error": "busy"})


def test_livez_answers_while_a_body_is_parsed_and_the_settings_are_read(front, monkeypatch):
    entered, release = threading.Semaphore(0), threading.Event()

    def held_up(function):
        return lambda *arguments: entered.release() or (release.wait(20) and function(*arguments))

    monkeypatch.setattr(parse, "decode", held_up(parse.decode))
    monkeypatch.setattr(front.service.live, "_read", held_up(front.service.live._read))
    with front.answering():
        posted, reloaded = front.pool.submit(front.post, *[request()] * 20), front.pool.submit(front.reload)
        assert entered.acquire(timeout=20) and entered.acquire(timeout=20)
        try:
            assert front.watch("/livez").status_code == 200 and not (posted.done() or reloaded.done())
        finally:
            release.set()
        assert posted.result().status_code == 200 and reloaded.result()["changed"] == []


@pytest.mark.parametrize(
    ("change", "cause"), [({"request_id": "other"}, "different request ids"), ({"serial_id": 2}, "serial ids")]
)
def test_copies_that_differ_between_the_parties_are_reported_as_that(front, monkeypatch, change, cause):
    monkeypatch.setattr(intake, "STUCK_S", 0.01)
    sent = submission(request("delete"))
    response = front.pool.submit(front.call, "POST", "/v1/requests", json=sent)
    eventually(front.jobs)
    front.inbox.expire([], 100)  # as the loop does when no peer holds the job

    def peer_holds(changes):
        copy = sent | {"requests": [sent["requests"][0] | changes]}
        client = front.settings.clients["trial"]
        theirs = intake._jobs(parse.decode(msgspec.json.encode(copy)), "trial", client.organisation, front.settings)
        board = NoticeBoard(lambda: None)
        assert StuckSubmissions(board).difference(sent["attempt"], theirs) is None
        front.inbox.notices._of_peers = {2: board._own}
        return board._own

    same = peer_holds({})
    eventually(lambda: same.items() <= front.inbox.notices._own.items())
    assert not response.done()
    peer_holds(change)
    assert response.result().status_code == 400 and cause in response.result().json()["error"]
    assert not front.jobs()
