"""The pairs of visits that a sample offers, with their distances, and the match rule over all of them at once."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.iris import rule
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.settings import MatchSettings
from iris_mpc.iris.template import Template
from iris_mpc.tools.evaluation.block import Block, best_distance, group_pairs
from iris_mpc.tools.evaluation.sample import Sample

MAX_EARLIER_VISITS = 30  # of the same person, with which a visit is compared


class VisitPairs(NamedTuple):
    visits: NDArray[np.intp]
    """[pair, 2]: the query's and the entry's index in the sample."""
    distances: NDArray[np.float64]
    """[pair, each orientation of the settings, side]: NaN if one lacks the eye, infinite with too little overlap."""
    offered: int
    """How many pairs of this kind the sample has. It is more than these where a limit was reached."""

    def matches(self, settings: MatchSettings) -> NDArray[np.bool_]:
        """For each pair, whether `rule.people_match` holds in some orientation."""
        strict, usual, loose = map(float, settings.limits)
        left, right = self.distances[..., 0], self.distances[..., 1]
        # fmin and fmax skip a missing eye. A lone eye is thus both, and must be under the strict limit.
        closer, farther, both = np.fmin(left, right), np.fmax(left, right), ~np.isnan(left + right)
        return np.asarray((both & (farther < usual) | (closer < strict) & (farther < loose)).any(1))


class FlagChances(NamedTuple):
    """For each of some pairs, the chance of a flag."""

    eyes: NDArray[np.float64]
    """[pair, side], with the eyes as given. NaN if one lacks the eye."""
    people: NDArray[np.float64]


def number_people(sample: Sample) -> NDArray[np.intp]:
    """For each visit, its person's number."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(visit.reference, len(numbers)) for visit in sample.visits])


def same_person_pairs(sample: Sample, settings: MatchSettings) -> VisitPairs:
    """Each visit against the same person's earlier ones."""
    enough = settings.min_joint_bits(sample.width)

    def distance(query: Template | None, entry: Template | None) -> float:
        return float(best_distance(*rule.counts(query, entry), enough)) if query and entry else np.nan

    earlier: dict[str, list[int]] = defaultdict(list)
    visits, distances, offered = [], [], 0
    for index, visit in enumerate(sample.visits):
        if own := earlier[visit.reference]:
            probes = [rule.orient(visit.eyes, orientation) for orientation in settings.orientations]
            for other in own[-MAX_EARLIER_VISITS:]:
                visits.append((index, other))
                distances.append([list(map(distance, probe, sample.visits[other].eyes)) for probe in probes])
        offered += len(own)
        own.append(index)
    shape = (-1, len(settings.orientations), 2)
    return VisitPairs(np.array(visits, np.intp).reshape(-1, 2), np.reshape(distances, shape), offered)


def stranger_pairs(
    sample: Sample, settings: MatchSettings, screened_eyes: int, limit: int, progress: Callable[[int, int], None]
) -> tuple[VisitPairs, FlagChances]:
    """All pairs of different people's visits, or `limit` of them, drawn alike at each run."""
    people = number_people(sample)
    offered = (len(people) ** 2 - int(np.square(np.bincount(people)).sum())) // 2
    count, done = min(offered, limit), 0
    pairs = VisitPairs(np.empty((count, 2), np.intp), np.empty((count, len(settings.orientations), 2)), offered)
    flags = FlagChances(np.empty((count, 2)), np.empty(count))
    order = np.random.default_rng(0).permutation(len(people))
    for ours, theirs in group_pairs(len(order)):
        if done == count:
            break
        queries, entries = order[ours], order[theirs]
        strangers = people[queries, None] != people[entries]
        rows, columns = np.argwhere(np.triu(strangers) if ours == theirs else strangers)[: count - done].T
        block = Block([sample.visits[i].eyes for i in queries], [sample.visits[i].eyes for i in entries], sample.width)
        part = slice(done, done + len(rows))
        pairs.visits[part] = np.stack([queries[rows], entries[columns]], 1)
        for side in range(2):
            for index, orientation in enumerate(settings.orientations):
                pairs.distances[part, index, side] = block.distances(orientation, side, settings)[rows, columns]
            flags.eyes[part, side] = block.eye_flags(Orientation.PLAIN, side, settings)[rows, columns]
        flags.people[part] = block.people_flags(settings, screened_eyes)[rows, columns]
        done = part.stop
        progress(done, count)
    return pairs, flags
