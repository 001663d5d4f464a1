"""This party's signatures on erasures. They come from its own store alone, so no peer can put words in its mouth."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from iris_mpc.cluster.receipt import Erasure, ReceiptQuery, SignedErasure, SignedErasures
from iris_mpc.cluster.signing import sign
from iris_mpc.config.keyring import read_key
from iris_mpc.config.settings import Settings
from iris_mpc.service.http.errors import HttpError
from iris_mpc.store.facts import Tombstone, serial_key

if TYPE_CHECKING:  # the ports must open before the database's library has loaded
    from iris_mpc.store.store import Store


def sign_erasures(query: ReceiptQuery, organisation: str, store: "Store", settings: Settings) -> SignedErasures:
    """Reads the store, so it is not for the event loop. Another organisation's person is like one who is not erased."""
    settled = store.local_state().settled
    tombstones = store.facts(Tombstone, set(map(serial_key, query.serial_ids)))
    if not store.scrubbed:
        raise HttpError(503, "a deletion is settled, but not yet erased from the files")
    if not (key := read_key(settings.key_file)):
        raise HttpError(409, "this party's key file is unreadable, or not a P-256 key as `iris-mpc rotate begin` makes")
    first: dict[int, Erasure] = {}
    for tombstone in sorted(tombstones, key=lambda tombstone: (tombstone.key, tombstone.batch)):
        if tombstone.batch <= settled and tombstone.organisation == organisation:
            time = datetime.fromtimestamp(tombstone.time, UTC)
            first.setdefault(tombstone.serial_id, Erasure(settings.cluster.id, tombstone.serial_id, organisation, time))
    return SignedErasures([SignedErasure(erasure, sign(erasure, settings.party, key)) for erasure in first.values()])
