from concurrent.futures import Future
from types import SimpleNamespace

import hypothesis
import pytest
import requests
import schemathesis

from iris_mpc.service.http import openapi
from iris_mpc.store.facts import Tombstone


class Obliging:
    store = SimpleNamespace(
        last_trail_record_before=lambda _: 0,
        scrubbed=True,
        local_state=lambda: SimpleNamespace(settled=1),
        facts=lambda _, keys: [Tombstone(key, 1) for key in keys],
        fact_pages=lambda *_: [],
    )

    def command(self, command):
        done = Future()
        done.set_result({"batch": 1})
        return done


@pytest.mark.parametrize("path", openapi.document()["paths"])
def test_the_server_keeps_to_its_document(front, path):
    document = front.http.get("/v1/openapi.json").json()
    schema = schemathesis.openapi.from_dict(document)
    schema.validate()
    (operation,) = schema[path].values()
    statuses = set()
    front.service._life.work = Obliging()
    front.inbox.notices._of_peers = dict.fromkeys((1, 2), front.inbox.notices._own)  # they have the same clients
    front.monitor.statistics = SimpleNamespace(backlog=list, reports=lambda _: [])

    @hypothesis.given(hypothesis.strategies.one_of([operation.as_strategy(mode) for mode in modes(operation)]))
    def check(case):
        response = case.call_and_validate(
            base_url=front.card.api_url,
            session=session,
            headers={"Authorization": f"Bearer {front.token}"},
            verify=str(front.settings.certificate_file),
        )
        statuses.add(response.status_code)

    with front.answering(), requests.Session() as session:
        session.trust_env = False
        check()
    assert statuses - {401} == ({200, 400} if operation.body else {200})


def modes(operation):
    return list(schemathesis.GenerationMode) if operation.body else [schemathesis.GenerationMode.POSITIVE]
