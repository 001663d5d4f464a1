"""What the frozen sample tests/store/format2.sql holds: every kind of record, and no field left at its default."""

import msgspec

from iris_mpc.api import Match, Result
from iris_mpc.cluster.trail import TrailRow
from iris_mpc.party.history.vouchers import Vouchers
from iris_mpc.store import facts
from iris_mpc.store.facts import finding_key, serial_key
from iris_mpc.store.progress import Departure, Rescreen, Sweep
from iris_mpc.store.records import Aftermath, Checkpoint, Entry, Head, LocalState, Pause, Rollback, Wish
from iris_mpc.upstream.migration.calls import Migration
from iris_mpc.upstream.migration.procedure import AdoptionAnswer
from iris_mpc.upstream.sqs.procedure import SqsAnswer

TIME = 1_800_000_000
ROW = TrailRow("desk", "north", "enroll", 4, "duplicate", (1,), (2,), True, "code", True)
VOUCHERS = Vouchers(b"own salt", b"prev salt", b"lacking")
MIGRATION = Migration("north", rows=2, turn=3, ended=True)
MATCHES = [Match(number, "case", True, 2, swapped=True, flipped=True, organisation="south") for number in range(1, 6)]
ANSWERS = {  # by the key of their outcome. The first has so many matches that it is packed.
    b"many": SqsAnswer(Result("id", "duplicate", 4, [1], [2], True, "error", MATCHES, "code", "case"), {1: "a"}, b"s"),
    b"few": AdoptionAnswer(Result("", "enrolled", 1), note="poor", fate="refused"),
}

HEAD = Head(
    batch=1,
    db_len=2,
    time=TIME,
    undone=((7, 8),),
    digest=bytes(range(32)),
    timeline=3,
    rolled_back_by=(4, 5, 6),
    checkpoints=(Checkpoint(batch=1, db_len=2, time=5, undone=((3, 4),), pinned=True, owner=2),),
    refresh_left=1,
    refresh_again=True,
    refreshes=9,
    refreshed_at=10,
    changes_since_checkpoint=11,
    wishes=(Wish(1, b"command", "words", 12),),
    pauses=(Pause("desk", 1, 13, "answers", 2),),
    rescreens=(
        Rescreen(
            organisation="north",
            client="desk",
            number=14,
            basis=b"basis",
            since=15,
            running=False,
            sweep=Sweep(upto=16, db_len=17, older=True, after=18, block_end=19, reached=20),
            again="office",
            stopped="paused",
            steps=21,
            pairs=22,
            compared=23,
            found=24,
            withdrawn=25,
            skipped=(26,),
        ),
    ),
    departure=Departure(
        organisation="south", heir="north", prefix="s:", running=False, after=27, people=28, done=29, renamed=30
    ),
    intake_state=b"\x84\xacorganisation\xa5north\xa4rows\x02\xa4turn\x03\xa5ended\xc3",
    trail=bytes.fromhex("3cad23271c81328f850991410d34bddcb2d904be046155561d43295e96ace4ad"),
    dated_since=31,
    expired=(("outcome", 32),),
)
ENTRY = Entry(
    serial_id=1,
    version=1,
    batch=1,
    stamp=2**63 - 1,
    eyes=3,
    reference="fäll'\0--",
    organisation="north",
    enrolled_at=TIME - 9,
    updated_at=TIME,
    own=b"own",
    prev=b"prev",
    vouchers=b"\x93\xc4\x08own salt\xc4\x09prev salt\xc4\x07lacking",
)
LOCAL_STATE = LocalState(
    settled=1,
    reached=1,
    recovering=True,
    owes_refresh=True,
    lost_batches=True,
    rollback=Rollback(99, 1, 3, 2, (2,)),
    restored=True,
    aftermath=Aftermath((2,), 5, ((2, "south"),)),
    rebuilt=(b"digest", 1),
    copied={2: (TIME, 6)},
)

_DATED = {"batch": 1, "time": TIME}
TRAIL = facts.TrailRecord(key=serial_key(1), previous=b"previous", rows=msgspec.msgpack.encode([ROW]), **_DATED)
OUTCOME = facts.Outcome(key=b"o", binding=b"binding", answer=b"answer", about=(1, 2), **_DATED)
REPORT = facts.StatisticsReport(key=b"r", population="strangers", eyes=3, began=7, cells=b"\xf7\x01\0\0", **_DATED)
FACTS = {  # beside the outcomes that hold ANSWERS
    TRAIL,
    OUTCOME,
    REPORT,
    facts.Tombstone(key=serial_key(2), organisation="south", **_DATED),
    facts.Refill(key=serial_key(3), **_DATED),
    facts.Failures(key=serial_key(1) + b"desk", since=TIME, count=2, **_DATED),
    facts.Spending(
        key=serial_key(1) + b"desk",
        answers=1.5,
        strays=2.5,
        searches=3.5,
        watched=True,
        run=4,
        run_from=5.5,
        lasting=6.5,
        lost=7.5,
        lasting_answers=8.5,
        dodges=9.5,
        **_DATED,
    ),
    facts.Balance(key=b"desk", searches=1.5, refuted=2.5, breaks=3.5, glimpses=5.5, lifted_in=4, **_DATED),
    facts.Finding(
        key=finding_key(1, None, b"name"),
        organisation="south",
        serial_id=3,
        reference="case-7",
        holder=4,
        matched_organisation="north",
        matched_serial_id=1,
        orientations=(0, 2),
        eyes_compared=2,
        adjudicated=True,
        **_DATED,
    ),
    facts.Retraction(key=finding_key(1, None, b"other"), **_DATED),
    facts.Claim(key=b"c", population="duplicates", serial_ids=b"\1" + bytes(7), up_to=2, **_DATED),
    facts.Draw(key=b"d", population="strangers", serial_ids=b"\2" + bytes(7), up_to=1, **_DATED),
}
