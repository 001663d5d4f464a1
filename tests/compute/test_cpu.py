from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from iris_mpc.compute.backend import PRIME, SPECTRUM_ROWS, TILE, Stream, Table
from iris_mpc.compute.circuit import ONE, ZERO, Circuit, wires
from iris_mpc.compute.cpu import CpuBackend, check, product, screen
from iris_mpc.compute.cpu.table import BLOCK_TILES, CpuTable
from iris_mpc.errors import ConfigError
from tests.compute import circuits, reference
from tests.support.transform import forward

STREAMS = (Stream(bytes(range(32)), bytes(range(12))), Stream(bytes(range(1, 33)), bytes(range(5, 17))))
BLOCK_SLOTS = BLOCK_TILES * TILE
backend = CpuBackend()
equal = np.testing.assert_array_equal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def words(rng, *shape):
    array = rng.integers(0, 2**32, shape, np.uint32)
    array.flags.writeable = False
    return array


def spectra(rng, count, eyes, width):
    return rng.integers(0, PRIME[width], (count, eyes, width, SPECTRUM_ROWS), np.uint16)


def queried(probes, bits=10):
    """What `prepare` is given. Each eye's first residue serves as its addend."""
    return probes, probes[:, :, 0, 0], bits


def filled(entries, first=0):
    table = backend.table(entries.shape[2], entries.shape[1])
    table.reserve(first + len(entries))
    table.write(first + np.arange(len(entries)), entries)
    return table


@pytest.mark.parametrize("count", [0, 1, 17, (1 << 18) + 3])
def test_keystream(count):
    equal(backend.keystream(STREAMS[0], count), reference.keystream(STREAMS[0], count), strict=True)


@pytest.mark.parametrize("modulus", [2, *PRIME.values(), 1 << 16])
def test_residues(modulus):
    equal(backend.residues(STREAMS[0], 200_001, modulus), reference.residues(STREAMS[0], 200_001, modulus), strict=True)


def assert_evaluates(circuit, words):
    given = circuits.operands(circuit, words)
    for found, expected in zip(backend.evaluate(circuit, *given), reference.evaluate(circuit, *given), strict=True):
        equal(found, expected, strict=True)


@pytest.mark.parametrize("words", [0, 1, 63, 64, 65, 300_001])
def test_a_circuit_at_every_length(words):
    assert_evaluates(circuits.AWKWARD, words)


def test_the_circuits_of_the_protocol():
    for circuit in circuits.USED:
        assert_evaluates(circuit, 133)


def test_wires_compute_what_their_operators_say(rng):
    def formula(a, b, c, zero, one):
        return [a & b ^ c, (a ^ b) & c, a & b ^ b & c, a ^ one, one & a ^ zero, zero ^ b & one, zero & a ^ (c & zero)]

    planes, inputs, zero = words(rng, 3, 5), wires(3), np.zeros(5, np.uint32)
    (found,) = backend.evaluate(Circuit([inputs], [], [formula(*inputs, ZERO, ONE)]), [planes], [])
    equal(found, formula(*planes, zero, ~zero))


def test_operands_that_do_not_fit_a_circuit_are_refused():
    (first, second), streams = circuits.operands(circuits.AWKWARD, 5)
    for arrays in ([first], [first, first], [first, second[:, :4]], [first, second[0]], [first, second.astype(int)]):
        with pytest.raises(ValueError, match="planes"):
            backend.evaluate(circuits.AWKWARD, arrays, streams)
    with pytest.raises(ValueError, match="2 streams"):
        backend.evaluate(circuits.AWKWARD, [first, second], streams[:1])
    with pytest.raises(ValueError, match="too long"):
        circuits.AWKWARD.words([(3, 1 << 30), (1, 1 << 30)], 2)


@pytest.mark.parametrize("size", [0, 1, 64, 5001])
def test_sealing(rng, size):
    data = rng.integers(0, 256, size, np.uint8)
    sealed = backend.seal(STREAMS[0], data)
    equal(sealed, reference.seal(STREAMS[0], data), strict=True)
    verified = np.zeros(1, np.uint32)
    for _ in range(2):
        equal(backend.unseal(STREAMS[0], sealed, verified), data, strict=True)
    backend.unseal(STREAMS[1], sealed, verified)
    for position in (0, -1):
        damaged = sealed.copy()
        damaged[position] ^= 1
        assert not backend.unseal(STREAMS[0], damaged, verified).any()
    assert verified == 2


def test_table_keeps_what_is_written_as_it_grows(rng):
    first, later = spectra(rng, 3, 2, 200), spectra(rng, 5, 2, 200)
    first[0, 0, 0, :4] = 0, PRIME[200] // 2, PRIME[200] // 2 + 1, PRIME[200] - 1
    table = filled(first)
    table.reserve(2 * BLOCK_SLOTS + 1)
    slots = np.array([2 * BLOCK_SLOTS, 1, BLOCK_SLOTS, 40, BLOCK_SLOTS - 1])
    table.write(slots, later)
    equal(table.read(slots), later, strict=True)
    equal(table.read(np.array([2, 0, 2])), first[[2, 0, 2]])
    assert not table.read(np.array([3, BLOCK_SLOTS + 1])).any()
    table.write(slots[:0], later[:0])
    assert table.read(slots[:0]).shape == (0, 2, 200, SPECTRUM_ROWS)


@pytest.mark.parametrize("copy_from", [Table.copy_from, CpuTable.copy_from])
def test_table_copies_scattered_slots_side_by_side(rng, copy_from):
    entries, first = spectra(rng, 150, 2, 200), BLOCK_SLOTS - 70
    source, chosen = filled(entries, first), np.sort(rng.choice(150, 99, replace=False))
    target = backend.scratch_table(200, 2, 100)
    copy_from(target, source, first + chosen)
    equal(target.read(np.arange(100)), np.concatenate([entries[chosen], 0 * entries[:1]]), strict=True)
    with pytest.raises(IndexError):
        copy_from(target, source, np.array([first + 150]))


def test_table_refuses_what_is_out_of_bounds(rng):
    entries = spectra(rng, 1, 1, 200)
    table = filled(entries)
    for slot in (-1, 1):
        with pytest.raises(IndexError):
            table.write(np.array([slot]), entries)
    with pytest.raises(ValueError, match="not the spectra"):
        table.write(np.array([0]), spectra(rng, 1, 2, 200))
    with pytest.raises(IndexError):
        backend.scores(backend.prepare(*queried(entries)), table, 0, 2, STREAMS)
    with pytest.raises(ValueError, match="differ"):
        backend.scores(backend.prepare(*queried(spectra(rng, 1, 1, 256))), table, 0, 1, STREAMS)


@pytest.mark.parametrize(
    ("width", "eyes", "queries", "entries", "bits"),
    [
        (200, 2, 1, 1, 6),
        (200, 2, 70, 33, 7),
        (256, 1, 5, 95, 8),
        (256, 2, 33, 32, 9),
        (200, 1, 3, 40, 10),
        (200, 2, 2, 64, 9),
        (256, 1, 2, 9, 8),
    ],
)
def test_scores(rng, width, eyes, queries, entries, bits):
    probes, stored, tiles = spectra(rng, queries, eyes, width), spectra(rng, entries, eyes, width), -(-entries // TILE)
    table = filled(stored, BLOCK_SLOTS - TILE)
    found = backend.scores(backend.prepare(*queried(probes, bits)), table, BLOCK_SLOTS - TILE, tiles, STREAMS)
    equal(found, reference.scores(*queried(probes, bits), stored, 0, tiles, STREAMS), strict=True)


def assert_exact(probes, entries):
    tiles = -(-len(entries) // TILE)
    found = backend.scores(backend.prepare(*queried(probes)), filled(entries), 0, tiles, STREAMS)
    equal(found, reference.scores(*queried(probes), entries, 0, tiles, STREAMS))


@pytest.mark.parametrize("prime", PRIME.values())
@pytest.mark.parametrize("quads", [13, 17])
def test_products_where_the_estimate_is_worst(prime, quads):
    """A row repeats one residue and a slot one int16, so that all their products err the same way.

    Every residue meets the largest that a tile may have, and both ends of the outermost steps of their high bits.
    """
    largest = prime // 2 + 384
    edges = 1024 * (largest // 1024 - np.arange(7))
    entries = np.r_[largest, -largest, 1, -1, edges, edges - 1, -edges, -edges - 1]
    residues = np.arange(prime)
    tile = np.tile(entries.astype(np.int16).repeat(2), (2, quads, 1))
    matrix = screen._matrices(prime, np.tile(residues.astype(np.uint16)[:, None, None], 4 * quads), np.arange(1))
    highs, found = np.empty((quads, TILE), np.int32), np.empty((prime, TILE), np.int32)
    halves = [half.ctypes.data for half in tile]
    product.multiply(prime, matrix.ctypes.data, prime, *halves, quads, highs.ctypes.data, found.ctypes.data)
    equal(found % prime, 4 * quads * np.outer(residues, entries) % prime)
    assert np.abs(found).max() < 5.3e8


@pytest.mark.parametrize("width", PRIME)
def test_scores_of_the_largest_residues(width):
    p = PRIME[width]
    extremes = np.array([0, 1, p - 1, p // 2, p // 2 + 1, p // 2048 * 1024, p - p // 2048 * 1024 - 1], np.uint16)
    both = np.tile(extremes[:, None, None, None], (width, SPECTRUM_ROWS))
    assert_exact(both, both)


@pytest.mark.parametrize("width", PRIME)
def test_scores_round_exactly_where_it_is_closest(rng, width):
    """Scaled by 2^16 / p, these scores are whole numbers, or just short of one, or just over."""
    p = PRIME[width]
    scores = rng.choice([0, 1, -1], (2 * TILE, width)) * pow(2**16, -1, p) % p
    entries, probes = np.zeros_like(spectra(rng, 2 * TILE, 1, width)), np.zeros_like(spectra(rng, 8, 1, width))
    entries[:, 0, :, 1], probes[..., 1] = scores @ forward(width) % p, 1
    assert_exact(probes, entries)


@pytest.mark.parametrize("width", PRIME)
def test_scores_with_every_residue(width):
    every = (np.arange(5 * width * SPECTRUM_ROWS) % PRIME[width]).astype(np.uint16).reshape(5, 1, width, SPECTRUM_ROWS)
    assert_exact(every, every)


def test_queries_that_do_not_fit_are_refused(rng):
    probes, addends, bits = queried(spectra(rng, 2, 1, 200))
    with pytest.raises(ValueError, match="68 rows"):
        backend.prepare(probes[..., :64], addends, bits)
    with pytest.raises(ValueError, match="addends"):
        backend.prepare(probes, addends[:1], bits)
    for wrong in (5, 11):
        with pytest.raises(ValueError, match="6 to 10 bits"):
            backend.prepare(probes, addends, wrong)


def test_scores_of_no_queries(rng):
    entries = spectra(rng, 1, 2, 200)
    assert backend.scores(backend.prepare(*queried(entries[:0])), filled(entries), 0, 1, STREAMS).shape == (
        10,
        31,
        2,
        0,
        1,
    )


def test_threads_share_a_table(rng):
    entries = spectra(rng, 2 * TILE, 1, 200)
    table, probes = filled(entries), backend.prepare(*queried(entries[:9]))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: backend.scores(probes, table, i % 2 * TILE, 1, STREAMS), range(16)))
    expected = [reference.scores(*queried(entries[:9]), entries, first, 1, STREAMS) for first in (0, TILE)]
    equal(found, expected * 8)


def test_a_wrong_kernel_stops_the_start(monkeypatch):
    right = screen._transform
    monkeypatch.setattr(screen, "_transform", lambda width: right(width)._replace(factor=1))
    check.require_exact.cache_clear()
    with pytest.raises(ConfigError, match="wrong products"):
        CpuBackend()


def test_memory_follows_what_is_written(rng):
    entries, process = spectra(rng, 10, 2, 256), psutil.Process()
    before = process.memory_info().rss
    table = filled(entries)
    table.reserve(4 * BLOCK_SLOTS)
    assert process.memory_info().rss - before < 20 << 20


def test_capacity_is_what_is_written_plus_what_fits(rng, monkeypatch):
    table = filled(spectra(rng, 3, 2, 200))
    table.reserve(5000)

    def capacity(free):
        monkeypatch.setattr("iris_mpc.compute.cpu.backend.available_bytes", lambda: free)
        return backend.capacity(table)

    assert capacity(0) == capacity(100 << 20) == 3
    assert capacity(10**10 + 1000 * 54_400) - capacity(10**10) == 1000
