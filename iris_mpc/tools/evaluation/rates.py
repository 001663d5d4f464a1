"""Counts a sample's refusals, misses, false matches and flags."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from iris_mpc.iris import rule
from iris_mpc.iris.comparison import vary
from iris_mpc.iris.settings import MatchSettings, exact
from iris_mpc.tools.evaluation import report
from iris_mpc.tools.evaluation.pairs import VisitPairs, number_people, same_person_pairs, stranger_pairs
from iris_mpc.tools.evaluation.report import BINS, Case, Distribution, Rate, Report, RuleRates
from iris_mpc.tools.evaluation.sample import Sample

THRESHOLD_STEPS = (-0.03, -0.015, 0.015, 0.03)
SLACKS = (0, 0.015, 0.03)
MIN_VALID_STEPS = (-0.05, 0.05, 0.1)
MAX_CASES = 5
_CONFIDENCE = 0.95


def evaluate(
    sample: Sample,
    settings: MatchSettings,
    max_pairs: int,
    screened_eyes: int = 2,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Compares at most `max_pairs` pairs of strangers, and tells `progress` how many of them are done."""
    people = number_people(sample)
    same = same_person_pairs(sample, settings)
    strangers, flags = stranger_pairs(sample, settings, screened_eyes, max_pairs, progress)

    rules = [settings, *neighbours(settings)]
    checks = {each.min_valid: vary(settings, min_valid=each.min_valid) for each in rules}
    refusals = {least: [visit.refusal(check) for visit in sample.visits] for least, check in checks.items()}
    admitted = [np.array([cause is None for cause in refusals[each.min_valid]]) for each in rules]
    same_admitted, strangers_admitted = (admitted[0][pairs.visits].all(1) for pairs in (same, strangers))
    usable = np.array([[bool(eye and not rule.mask_fault(eye, settings)) for eye in v.eyes] for v in sample.visits])
    same_eyes, strangers_eyes = _Eyes(same, usable, people), _Eyes(strangers, usable, people)
    return Report(
        visits=len(people),
        people=int(people.max()) + 1,
        width=sample.width,
        orientations=[orientation.name.lower() for orientation in settings.orientations],
        same_person_pairs=report.PairCount(len(same.visits), same.offered),
        stranger_pairs=report.PairCount(len(strangers.visits), strangers.offered),
        same_eye=same_eyes.distribution(),
        strangers=strangers_eyes.distribution(),
        rules=[_rule_rates(*each, people, same, strangers) for each in zip(rules, admitted, strict=True)],
        refusals=dict(Counter(filter(None, refusals[settings.min_valid]))),
        lone_eye=[
            report.LoneEyeRates(
                limit,
                missed=_rate(same_eyes.distances >= limit, same_eyes.people),
                false_matches=_rate(strangers_eyes.distances < limit, strangers_eyes.people),
            )
            for limit in dict.fromkeys(map(float, settings.limits))
        ],
        flagged=report.FlagRates(_mean(flags.eyes[strangers_admitted]), _mean(flags.people[strangers_admitted])),
        worst_misses=_cases(sample, settings, same, same_admitted & ~same.matches(settings), farthest=True),
        worst_false_matches=_cases(sample, settings, strangers, strangers_admitted & strangers.matches(settings)),
    )


def neighbours(settings: MatchSettings) -> list[MatchSettings]:
    """The valid rules a step or two away in one setting. A higher threshold may leave less room for slack."""
    changes = [
        *({"threshold": float(exact(settings.threshold) + exact(step))} for step in THRESHOLD_STEPS),
        *({"slack": slack} for slack in SLACKS),
        *({"min_valid": float(exact(settings.min_valid) + exact(step))} for step in MIN_VALID_STEPS),
    ]
    found = []
    for change in changes:
        with suppress(ValueError):  # the step may lead out of the setting's range
            found.append(vary(settings, **change))
    return [each for each in found if each != settings]


class _Eyes:
    """Those pairs of eyes, as given, in which both are usable."""

    def __init__(self, pairs: VisitPairs, usable: NDArray[np.bool_], people: NDArray[np.intp]) -> None:
        pair, side = np.nonzero(usable[pairs.visits].all(1))
        self.distances, self.people = pairs.distances[pair, 0, side], people[pairs.visits[pair]]

    def distribution(self) -> Distribution:
        found = self.distances[np.isfinite(self.distances)]
        mean, sd, least, most = (float(of(found)) if len(found) else None for of in (np.mean, np.std, np.min, np.max))
        histogram = np.histogram(found, np.arange(BINS + 1) / BINS)[0].tolist()
        return Distribution(len(found), len(self.distances) - len(found), mean, sd, least, most, histogram)


def _rule_rates(
    settings: MatchSettings,
    admitted: NDArray[np.bool_],
    people: NDArray[np.intp],
    same: VisitPairs,
    strangers: VisitPairs,
) -> RuleRates:
    def among_admitted(pairs: VisitPairs, wrong: NDArray[np.bool_]) -> Rate:
        both = admitted[pairs.visits].all(1)
        return _rate(wrong[both], people[pairs.visits[both]])

    return RuleRates(
        settings.threshold,
        settings.slack,
        settings.min_valid,
        refused=_rate(~admitted, people[:, None]),
        missed=among_admitted(same, ~same.matches(settings)),
        false_matches=among_admitted(strangers, strangers.matches(settings)),
    )


def _rate(wrong: NDArray[np.bool_], people: NDArray[np.intp]) -> Rate:
    """`people` is [trial, 1 or 2]: who took part. Trials with the same people go wrong together, and count as one."""
    errors, trials = int(wrong.sum()), len(wrong)
    if errors or not trials:
        return Rate(errors, trials, errors / trials if trials else None, None)
    first, second = people[:, 0], people[:, -1]
    keys = np.sort(np.minimum(first, second) * (people.max() + 1) + np.maximum(first, second))
    independent = 1 + np.count_nonzero(np.diff(keys))
    return Rate(0, trials, 0.0, float(1 - (1 - _CONFIDENCE) ** (1 / independent)))


def _mean(chances: NDArray[np.float64]) -> float | None:
    return float(np.nanmean(chances)) if np.isfinite(chances).any() else None


def _cases(
    sample: Sample, settings: MatchSettings, pairs: VisitPairs, wrong: NDArray[np.bool_], farthest: bool = False
) -> list[Case]:
    """Of the wrong pairs, the few that are closest, or farthest apart. Mistaken labels come first in either case."""
    visits, distances = pairs.visits[wrong], pairs.distances[wrong]
    worse_eye = np.nan_to_num(np.fmax(distances[..., 0], distances[..., 1]), nan=np.inf)
    apart = worse_eye.min(1)
    cases = []
    for index in np.argsort(-apart if farthest else apart, kind="stable")[:MAX_CASES]:
        query, entry = (sample.visits[visit] for visit in visits[index])
        closest = worse_eye[index].argmin()
        left, right = (float(found) if math.isfinite(found) else None for found in distances[index, closest])
        orientation = settings.orientations[closest].name.lower()
        cases.append(Case((query.reference, entry.reference), (query.source, entry.source), orientation, left, right))
    return cases
