"""How much each allowance holds and how fast it refills, for a register of a given size."""

from msgspec.structs import replace

from iris_mpc.iris.settings import MatchSettings
from iris_mpc.store.facts import Spending

DAY_S = 86_400
# A client may have so many refuted flags beyond chance: the least, and more for each person stored, up to the most.
LEAST_REFUTED, REFUTED_A_PERSON, MOST_REFUTED = 1000, 5, 20_000
# Where one eye can raise a flag, strangers are flagged hundreds of times as often.
ONE_EYE_SEARCHES_A_FLAG, ONE_EYE_FLAGS_A_PAIR = 4, 0.05
# Stray flags are counted a second time, for longer. That count holds this much more, and refills this much more slowly.
LASTING_ROOM, LASTING_SLOWER, LASTING_DAYS = 4 / 3, 4, 50
FEWEST_DODGES, ANSWERS_A_DODGE = 2, 100  # of the audits of one person. A client with more answers may miss more.
GLIMPSES_A_STRAY_FLAG = 0.5  # that a client may have in LASTING_DAYS, for each of `match.stray_flags`


class Rates:
    """It follows from the settings and the head, so it is equal at the three parties."""

    def __init__(self, match: MatchSettings, eyes: int, people: int, db_len: int) -> None:
        self._match, self._db_len = match, db_len
        self.always_one_eye = eyes == 1 or match.one_eye
        self.most_refuted = min(MOST_REFUTED, LEAST_REFUTED + REFUTED_A_PERSON * people)
        self.most_lasting = LASTING_ROOM * match.stray_flags
        self.most_glimpses = GLIMPSES_A_STRAY_FLAG * match.stray_flags
        self.most_dodges = max(FEWEST_DODGES, match.answers_a_person // ANSWERS_A_DODGE)
        # The most that an honest search has on average. One may be the near miss of a genuine capture.
        by_one_eye = people if self.always_one_eye else min(people, match.lookback)
        self.refuted_a_search = 1 + people * match.refuted_flags_a_million / 1e6 + by_one_eye * ONE_EYE_FLAGS_A_PAIR
        # A load is about one search for each person. In a small register the room alone covers that, without a refill.
        usual_refill = 1 / (LASTING_SLOWER * match.searches_a_stray_flag)
        self._lasting_a_search = max(0.0, usual_refill - self.most_lasting / max(1, people))

    def one_eye_flags(self, other: int) -> bool:
        """Whether one eye can raise a flag on this serial id or, if that is negative, on a record of the batch."""
        lookback = self._match.lookback
        return self.always_one_eye or (lookback > 0 and (other < 0 or other > self._db_len - lookback))

    def refilled(self, spent: Spending, time: int, clock: float) -> Spending:
        """By that time, and by that reading of the client's clock."""
        match, days, searches = self._match, (time - spent.time) / DAY_S, max(0, clock - spent.searches)
        by_time, share = days * match.answers_a_day, days / LASTING_DAYS
        a_flag = ONE_EYE_SEARCHES_A_FLAG if self.one_eye_flags(spent.serial_id) else match.searches_a_stray_flag
        lost = max(0.0, spent.lost - share * self.most_lasting)
        spent = replace(
            spent,
            answers=max(0.0, spent.answers - by_time),
            strays=max(0.0, spent.strays - by_time - searches / a_flag),
            lasting=max(lost, spent.lasting - share * self.most_lasting - searches * self._lasting_a_search),
            lost=lost,
            lasting_answers=max(0.0, spent.lasting_answers - share * match.unaudited_answers),
            dodges=max(0.0, spent.dodges - share),
            searches=max(clock, spent.searches),
            time=time,
        )
        return spent if spent.strays else replace(spent, watched=False, run=0)
