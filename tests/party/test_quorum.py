"""The rule by which a record counts."""

from iris_mpc.party.history.quorum import agreed

GIVEN = [["all", "damaged at 2"], ["damaged at 0", "all", "damaged at 2"], ["forged", "all", "forged", "damaged at 0"]]


def test_a_record_needs_two_parties_however_often_one_gives_it():
    assert agreed(GIVEN) == ["all", "damaged at 2", "damaged at 0"]
