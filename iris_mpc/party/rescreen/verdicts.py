"""The verdicts on a rescreen's flagged pairs, and what they mean for the stored findings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iris_mpc.gallery.index import Index
from iris_mpc.iris.orientation import Orientation
from iris_mpc.match.verdict import eyes_compared, judge
from iris_mpc.party.allowance.auditor import Pair
from iris_mpc.party.allowance.disclosure import Asker
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.batch.pipeline import Pipeline
from iris_mpc.party.history.shares import ENTRIES_PER_FETCH, as_bits
from iris_mpc.party.rescreen.plan import Piece
from iris_mpc.store.facts import Finding, Retraction, finding_key

PAIRS_A_STEP = 2048
MAX_FINDINGS_A_PERSON = 200  # however slowly they come, and from however many organisations


class Judged(NamedTuple):
    matches: dict[tuple[int, int], list[Orientation]]  # by the earlier and the later serial id
    refuted: list[list[int]]  # each pair as it was given
    damaged: set[int]
    telling: Mapping[int, Counter[int]]  # by query and other: the verdicts that no stored finding has foretold
    withheld: NDArray[np.int64]  # the pairs whose verdicts the client's answers did not reach


def split_off_step(pairs: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """As many of the flagged pairs as one step should judge, with all their orientations, and the rest."""
    pairs = pairs[:, np.argsort(pairs[1], kind="stable")]
    _, starts = np.unique(pairs[1], return_index=True)
    ends = starts[(starts >= PAIRS_A_STEP) | (np.arange(len(starts)) >= ENTRIES_PER_FETCH)]
    return np.split(pairs, [ends[0] if len(ends) else pairs.shape[1]], axis=1)


def judge_pairs(
    pipeline: Pipeline, pairs: NDArray[np.int64], client: str, tab: Tab, flags: Collection[tuple[int, ...]]
) -> Judged:
    """Judges the people's present templates, without any pair of whom one has been erased since the screen.

    `flags` are the pairs whose flags this very step has opened. Only those can be audited, as templates may change.
    """
    register, matches = pipeline.register, defaultdict(list)
    alive = list(filter(register.index.stamp, np.unique(pairs[:2]).tolist()))
    entries = register.shares.current(alive) if alive else []
    intact = np.array([entry.serial_id for entry in entries], np.int64)
    pairs, damaged = pairs[:, np.isin(pairs[:2], intact).all(0)], set(alive).difference(intact.tolist())
    if not (count := pairs.shape[1]):
        return Judged({}, [], damaged, {}, pairs)
    bits, eyes = as_bits(entries, register.gallery.width), np.array([entry.eyes for entry in entries], np.uint8)
    indices = np.searchsorted(intact, pairs[0]), np.searchsorted(intact, pairs[1]), pairs[2]
    verdicts = judge(pipeline.session, bits, eyes, bits, eyes, indices, pipeline.match, pipeline.monitor.advance)

    def is_known(pair: Pair) -> bool:
        finding = register.index.findings.between(pair[0], pair[1])
        return bool(finding and pair[2] in finding.orientations)

    named = pairs[[1, 0, 2]].T.tolist()
    disclosure = pipeline.disclosure(tab, dict.fromkeys(alive, Asker(client)), is_known=is_known)
    matched = disclosure.open(verdicts, named, [False] * count)
    withheld = np.array([other in disclosure.withheld.get(query, ()) for other, query, _ in named])
    pipeline.monitor.candidates.inc(count)
    verdict = dict(zip(map(tuple, pairs.T.tolist()), matched.tolist(), strict=True))
    unmatched = sorted(pair for pair in flags if not verdict.get(pair))
    disclosure.auditor.flags(tab, [(client, (pair[1], pair[0], pair[2]), pair in verdict) for pair in unmatched], None)
    for one, other, orientation in sorted(pairs[:, matched].T.tolist()):
        matches[min(one, other), max(one, other)].append(Orientation(orientation))
    return Judged(matches, pairs[:, ~matched & ~withheld].T.tolist(), damaged, disclosure.unpaid, pairs[:, withheld])


def findings_for(judged: Judged, index: Index, batch: int, time: int) -> tuple[list[Finding], set[int]]:
    """Those that are new or have changed; and the people who have too many to get another."""
    findings, crowded, counts = [], set(), dict[int, int]()
    for (earlier, later), orientations in judged.matches.items():
        stored, one, other = index.findings.between(earlier, later), index.person(earlier), index.person(later)
        assert one and other
        for serial_id in () if stored else (earlier, later):
            if serial_id not in counts:
                counts[serial_id] = sum(bool(finding.serial_id) for finding in index.findings.about(serial_id))
            counts[serial_id] += 1
        if not stored and (full := {s for s in (earlier, later) if counts[s] > MAX_FINDINGS_A_PERSON}):
            crowded |= full
            continue
        finding = Finding(
            key=finding_key(earlier, later),
            batch=batch,
            time=stored.time if stored else time,
            organisation=other.organisation,
            serial_id=later,
            matched_organisation=one.organisation,
            matched_serial_id=earlier,
            orientations=tuple(map(int, orientations)),
            eyes_compared=max(eyes_compared(index.eyes(later), index.eyes(earlier), how) for how in orientations),
        )
        if not stored or not (stored.adjudicated or replace(stored, batch=batch) == finding):
            findings.append(finding)
    return findings, crowded


def retractions(
    piece: Piece, upheld: set[tuple[int, int]], skipped: set[int], index: Index, batch: int
) -> Iterator[Retraction]:
    """For the findings among the piece's pairs that today's rule does not support. An adjudication always stands."""
    queries = set(piece.queries.tolist()) - skipped
    about = {finding.key: finding for query in sorted(queries) for finding in index.findings.about(query)}
    met = set(piece.entries.tolist()) - skipped | (queries if piece.within else set()) if about else set()
    for key, finding in about.items():
        earlier, later = finding.matched_serial_id, finding.serial_id or 0
        compared = (earlier in queries and later in met) or (later in queries and earlier in met)
        if compared and not finding.adjudicated and (earlier, later) not in upheld:
            yield Retraction(key, batch)
