"""This party's histograms of distances, from its own store. Asking opens nothing: it adds up the stored reports."""

from iris_mpc.cluster.distances import Statistics, StatsQuery
from iris_mpc.config.settings import Settings
from iris_mpc.party.reporter import Reporter
from iris_mpc.party.statistics.reports import add_up, key_at
from iris_mpc.service.http.errors import HttpError


def read_statistics(query: StatsQuery, reporter: Reporter | None, settings: Settings) -> Statistics:
    """Reads the store, so it is not for the event loop."""
    if not reporter:
        raise HttpError(503, "the party is starting")
    waiting = reporter.backlog()  # first, so that a report that is no longer due is among the stored ones
    distances = add_up(reporter.reports(key_at(int(query.since.timestamp()) if query.since else 0)))
    cluster, match = settings.cluster, settings.match
    rest_days = float(cluster.retention.counted_days)
    collect, pairs_a_person = cluster.statistics.collect, cluster.statistics.pairs_a_person
    return Statistics(collect, match.threshold, match.slack, rest_days, distances, waiting, pairs_a_person)
