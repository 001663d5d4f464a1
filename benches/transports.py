"""Three real processes that share one device, over each transport that suits it."""

from collections.abc import Iterator

from benches.harness import WIDTH, Row, Run, median_ms, seconds
from benches.people import expect, strangers


def measure(run: Run) -> Iterator[Row]:
    run.close()
    people, batch_size = run.pick((10_000 if run.on_gpu else 1000, 256), (8, 4))
    for transport in run.pick(("tls", "nccl" if run.on_gpu else "gloo"), ("tls",)):
        with run.new_cluster(transport=transport, batch_size=batch_size) as cluster:
            import_s, client = seconds(cluster.fill, people), cluster.client
            check_ms = median_ms(
                lambda person, client=client: expect("unique", [client.send("check", person)]),
                strangers(run.pick(15, 1), WIDTH),
            )
            newcomers = strangers(2 * batch_size, WIDTH)
            with cluster.meter() as usage:
                expect("enrolled", client.enroll_many(newcomers))
        yield {
            "transport": transport,
            "people": people,
            "imported a second": people / import_s,
            "one check, ms": check_ms,
            "enrolled a second": len(newcomers) / usage.wall_s,
            "a party sends, MB/s": usage.sent_bytes / usage.wall_s / 1e6,
        }
