"""People as the match layer takes them, and eyes that lie exactly on the edges of the rule."""

import numpy as np
from hypothesis import strategies as st

from iris_mpc.iris.settings import LEFT, RIGHT, WIDTHS
from iris_mpc.iris.template import Template
from iris_mpc.match.screen import Pace, Queries, screen
from iris_mpc.match.spectra import convert
from iris_mpc.match.verdict import judge
from tests.mpc.parties import agreed, deal, run

seeds, widths = st.integers(0, 2**32), st.sampled_from(WIDTHS)


def ratios(low, high):
    return st.integers(round(low * 10_000), round(high * 10_000)).map(lambda steps: steps / 10_000)


def packed(people, width):
    bits = np.zeros((len(people), 2, 2, 8 * width), np.uint8)
    for i, person in enumerate(people):
        for side, eye in enumerate(person):
            if eye:
                bits[i, side] = eye.packed()
    return bits


def eye_sets(people):
    return np.array([LEFT * bool(left) + RIGHT * bool(right) for left, right in people], np.uint8)


def full_eye(rng, width):
    """Independent bits, all valid."""
    return Template(rng.random((16, width, 2, 2)) < 0.5, np.ones((16, width, 2, 2), bool))


def mask_of(rng, width, valid, whole_cells=None):
    """A mask with exactly so many valid bits, and so many wholly valid cells (by default as many as can be)."""
    whole_cells = valid // 2 if whole_cells is None else whole_cells
    cells = np.zeros((32 * width, 2), bool)
    cells[:whole_cells] = True
    halves = np.arange(whole_cells, valid - whole_cells)
    cells[halves, rng.integers(0, 2, len(halves))] = True
    return rng.permutation(cells).reshape(16, width, 2, 2)


def query_for(rng, entry, differing, joint, shift=0, whole_cells=None):
    """An eye that, rolled by `shift`, has exactly these counts against the wholly valid `entry`."""
    mask, code = mask_of(rng, entry.width, joint, whole_cells), entry.code
    code.reshape(-1)[rng.choice(np.flatnonzero(mask), differing, replace=False)] ^= True
    return Template(np.roll(code, -shift, 1), np.roll(mask, -shift, 1))


def judged(queries, entries, pairs, settings, width, either=False):
    """The opened verdicts of (query, entry, mirrored) triples."""
    rng = np.random.default_rng(1)
    ours, theirs = deal(rng, packed(queries, width)), deal(rng, packed(entries, width))
    columns = tuple(np.array(pairs, np.int64).reshape(-1, 3).T)

    def body(session):
        i = session.party
        verdicts = judge(session, ours[i], eye_sets(queries), theirs[i], eye_sets(entries), columns, settings)
        return verdicts.open(np.arange(len(pairs)), np.broadcast_to(either, len(pairs)))

    return agreed(run(body)).tolist()


def table_of(session, spectra, slots=None):
    """A table that holds these spectra, or in slot i, spectra[slots[i]]."""
    slots = np.arange(len(spectra)) if slots is None else slots
    table = session.backend.table(spectra.shape[2], spectra.shape[1])
    table.reserve(len(slots))
    if len(slots):
        table.write(np.arange(len(slots)), spectra[slots])
    return table


def screened(queries, entries, width, *, slots=None, mirror=True, eyes=2, seed=0, **options):
    """The flags of the queries against a table in which slot i holds entries[slots[i]]."""
    rng = np.random.default_rng(seed)
    ours, theirs = deal(rng, packed(queries, width)), deal(rng, packed(entries, width))
    slots = np.arange(len(entries)) if slots is None else slots
    options = {"either_from": len(slots), "limit": 10**6, "pace": Pace(1 << 16, 2)} | options

    def body(session):
        table = table_of(session, convert(session, theirs[session.party], eyes), slots)
        spectra = convert(session, ours[session.party])
        asked = Queries(spectra, eye_sets(queries), np.broadcast_to(mirror, len(queries)))
        return screen(session, asked, table, eye_sets(entries)[slots], **options)

    return agreed(run(body, seed))


def triples(flags):
    return list(zip(flags.query.tolist(), flags.slot.tolist(), flags.mirrored.tolist(), strict=True))
