"""The client's commands as real processes, against mock parties."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from iris_mpc.api import Match, Result
from iris_mpc.refusals import Code, Refusal
from tests.support.mock_parties import MockCluster, answer, hang, refuse
from tests.support.samples import json_lines, record


@pytest.fixture
def parties(tmp_path, monkeypatch):
    with MockCluster(tmp_path) as parties:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("IRIS_MPC_CONFIG", str(parties.config))
        yield parties


def start(*arguments, **streams):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    return subprocess.Popen([sys.executable, "-m", "iris_mpc", *arguments], text=True, **pipes)


def run(*arguments, stdin=""):
    process = start(*arguments)
    out, err = process.communicate(stdin)
    return process.returncode, out, err


def test_json_results_in_input_order(parties, tmp_path):
    (tmp_path / "a").write_text(json_lines([record(1), {"request_id": "bad"}]))
    status, out, err = run("enroll", "a", "-", "--json", stdin=json_lines([record(2)]))
    first, bad, last = map(json.loads, out.splitlines())
    assert (status, err, last["request_id"]) == (1, "", "2")
    assert (bad["request_id"], bad["status"]) == ("bad", "rejected") and bad["error"].startswith("a, line 2: ")
    assert first == {
        "request_id": "1",
        "status": "enrolled",
        "serial_id": None,
        "matched_serial_ids": [],
        "mirror_matched_serial_ids": [],
        "replayed": False,
        "error": None,
        "error_code": None,
        "matches": [],
        "reference": None,
    }


def test_json_results_carry_the_code_of_whoever_rejected(parties):
    parties.set(judge=lambda request: Refusal(Code.FULL, "no room").result(request.request_id))
    lines = json_lines([record(1), record(2, left={"error": "shut"})]) + "{\n"
    status, out, _ = run("enroll", "-", "--json", stdin=lines)
    codes = [json.loads(line)["error_code"] for line in out.splitlines()]
    assert (status, codes) == (1, ["full", "failed_capture", "bad_request"])


def test_the_table_keeps_text_as_text(parties):
    match = Match(4, "[red]é\x1b[2J\n", True, 2)
    parties.set(judge=lambda request: Result(request.request_id, "duplicate", matches=[match]))
    status, out, _ = run("check", "-", stdin=json_lines([record(1, request_id="[/b]\x07")]))
    _, row, _, summary = out.splitlines()
    assert status == 0 and summary.startswith("1 request in") and summary.endswith(": 1 duplicate")
    assert row.split() == ["[/b]\\x07", "duplicate", "matches", "4", "([red]é\\x1b[2J\\n,", "mirrored)"]


def test_the_table_says_how_each_person_matches(parties):
    matches = [Match(1, None, False, 2), Match(2, "b", False, 2, swapped=True), Match(3, None, False, 1, flipped=True)]
    parties.set(judge=lambda request: Result(request.request_id, "duplicate", matches=matches))
    row = run("check", "-", stdin=json_lines([record(1)]))[1].splitlines()[1]
    assert row.endswith("matches 1, 2 (b, swapped), 3 (flipped, one eye)")


def test_the_table_names_each_person_as_the_user_knows_them(parties):
    people = [record(1) | {"reference": "a"}, record(2) | {"reference": "case-2"}, record(3)]
    for person in people[1:]:
        del person["request_id"]
    _, *rows, _, _ = run("enroll", "-", stdin=json_lines(people))[1].splitlines()
    assert [row.split("  ")[0] for row in rows] == ["1", "case-2", "standard input, line 3"]


def test_an_empty_file_is_pointed_out(parties):
    assert run("import", "-", "--json") == (0, "", "warning: the input holds no records\n")


def test_delete_takes_serial_ids_and_references(parties):
    assert run("delete", "3", "-", "--reference", "case-1", stdin="\ufeff5\r\n\r\n4\r\n")[0] == 0
    targets = [(request.serial_id, request.reference) for request in parties.requests]
    assert targets == [(3, None), (5, None), (4, None), (None, "case-1")]


def test_csv_results_go_back_into_delete(parties, tmp_path):
    matches = [Match(4, "=José", False, 2), Match(17, None, True, 2)]
    parties.set(judge=lambda request: Result(request.request_id, "enrolled", 9, [4, 17], matches=matches))
    status, out, _ = run("enroll", "-", "--csv", stdin=json_lines([record(1, request_id="007")]))
    (row,) = csv.DictReader(io.StringIO(out.removeprefix("\ufeff")))
    assert status == 0 and out.startswith("\ufeff")
    assert (row["request_id"], row["matched_serial_ids"], row["matches.reference"]) == ("'007", "4|17", "'=José|")
    (tmp_path / "rows.csv").write_text(out)
    assert run("delete", "rows.csv")[0] == 0
    assert (parties.requests[-1].kind, parties.requests[-1].serial_id) == ("delete", 9)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["enroll", "-", "absent"], "absent: No such file"),
        (["delete", "1", "x"], "SERIAL_ID is a whole number, not 'x'"),
        (["delete"], "at least one"),
        (["status", "--config", "cluster.toml"], "not a valid client file: this takes the client.toml"),
    ],
)
def test_a_wrong_call_is_one_line_and_sends_nothing(parties, arguments, cause):
    status, out, err = run(*arguments, stdin=json_lines([record(1)]))
    assert (status, out, err.count("\n"), parties.requests) == (2, "", 1, []) and cause in err


def test_refusals_and_time_outs_have_their_exit_statuses(parties):
    parties[0].script, parties[0].usually = [refuse(403, "no right")], refuse(503, "not ready")
    assert run("delete", "1")[0] == 2
    status, _, err = run("delete", "1", "--timeout", "1.5")
    assert status == 3 and "not ready" in err and err.count("\n") == 1


def test_status(parties):
    for party in parties:
        party.status |= {"db_len": 1200, "batch_size_source": "party.toml", "device": "cpu, because of a long story"}
    status, out, _ = run("status", "--json")
    cluster = json.loads(out)
    assert (status, len(cluster.pop("parties"))) == (0, 3)
    assert cluster == {"ready": True, "db_len": 1200, "batch_size": 64, "people": 0}
    parties[1].stop()
    status, out, err = run("status")
    assert status == 3 and out.count("64 (party.toml)") == 2 and "p1 (party 1): cannot be reached" in err
    assert "cpu" in out and max(map(len, out.splitlines())) <= 80


def test_what_a_party_says_of_a_waiting_command_cannot_steer_the_terminal(parties):
    parties[0].status |= {"wishes": ["\x1b]0;title\x07"]}
    assert "second operator: \\x1b]0;title\\x07." in run("status")[1]


def test_status_shows_each_partys_release_and_people_and_a_shared_reason_once(parties):
    for number, party in enumerate(parties):
        party.status |= {"version": f"0.2.{number}", "people": 1100}
    rows = run("status")[1].splitlines()[1:4]
    assert [row.split()[2:4] for row in rows] == [[f"0.2.{number}", "1,100"] for number in range(3)]
    for party in parties[1:]:
        party.status |= {"ready": False, "reason": "restored"}
    assert run("status")[2].endswith("not ready: party 1, party 2: restored\n")


def test_lines_are_answered_as_they_come_and_ctrl_c_is_clean(parties):
    parties.set(usually=hang)
    for party in parties:
        party.script = [answer]
    with start("enroll", "-", "--json") as process:
        print(json.dumps(record(1)), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["status"] == "enrolled"
        print(json.dumps(record(2)), file=process.stdin, flush=True)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert process.stderr.read().startswith("interrupted after 1 results")


def test_a_closed_pipe_is_quiet(parties):
    with start("delete", *map(str, range(1, 3000))) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, "")


def test_a_terminal_gets_a_bar_and_the_results_stay_clean(parties, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    process = start("delete", "1", "--json", stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", 0) as file:
        while data := file.read(4096):
            shown += data
    assert json.loads(process.communicate()[0])["status"] == "deleted" and b"1 done, " in shown
