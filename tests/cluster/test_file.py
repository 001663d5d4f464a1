import random
import subprocess
import sys
import tomllib

import pytest

from iris_mpc.cluster.address import split_address
from iris_mpc.cluster.card import Card
from iris_mpc.cluster.file import Cluster
from iris_mpc.cluster.identity import make_identity
from iris_mpc.cluster.toml import MAX_TOML_BYTES
from iris_mpc.errors import ConfigError


def card(number, **changes):
    fields = {
        "name": f'Zürich "{number}" \\ 🌍',
        "api_url": f"https://party{number}.example:8443",
        "peer_addresses": [f"party{number}.example:7000", "[::1]:7001"],
        "certificates": [make_identity("party", 1)[1]],
    }
    return Card(**fields | changes)


CARDS = [card(number) for number in range(3)]
CLUSTER = Cluster.create(CARDS, 200)
TEXT = CLUSTER.dump()


@pytest.fixture
def load(tmp_path):
    def load(content, kind=Cluster):
        (tmp_path / "file.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return kind.load(tmp_path / "file.toml")

    return load


def test_files_round_trip(load):
    assert load(TEXT) == CLUSTER
    assert load(CARDS[1].dump(), Card) == CARDS[1]
    assert CLUSTER.shards == 2


def test_a_file_saved_on_windows_is_the_same_cluster(load):
    assert load("\ufeff" + TEXT.replace("\n", "\r\n")).fingerprint == CLUSTER.fingerprint


def test_a_new_cluster_has_the_new_rule_and_a_file_that_does_not_name_it_the_old(load):
    lines = "slack = 0.03", "swapped = true", "flipped = false", "min_valid = 0.4", "min_dense = 0.65"
    assert set(lines) < set(TEXT.splitlines())
    assert "min_whole_cells" not in TEXT
    match = load("\n".join(line for line in TEXT.splitlines() if line not in lines)).match
    assert (match.slack, match.swapped, match.flipped, match.min_valid, match.min_dense) == (0, False, False, 0.4, 0.65)


def test_a_file_that_is_written_again_gains_no_key_that_an_older_client_would_refuse(load):
    cards = TEXT[TEXT.index("[[parties]]") :]
    old = f'id = "c"\nwidth = 200\n[match]\nthreshold = 0.3\nmin_whole_cells = 0.85\n{cards}'
    assert tomllib.loads(load(old).dump()) == tomllib.loads(old)


def test_each_operator_creates_the_same_file():
    assert Cluster.create(CARDS, 200).dump() == TEXT
    assert Cluster.create(CARDS[::-1], 200).id != CLUSTER.id


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.345", "0.34"), (":7000", ":7002"), (CARDS[0].certificates[0], card(0).certificates[0])],
    ids=["threshold", "address", "certificate"],
)
def test_an_edit_changes_the_fingerprint_and_keeps_the_id(load, old, new):
    edited = load(TEXT.replace(old, new))
    assert edited.id == CLUSTER.id
    assert edited.fingerprint != CLUSTER.fingerprint


BAD_EDITS = {
    "width: must be 200 or 256": ("width = 200", "width = 100"),
    r"Invalid value \(at line 5": ("width = 200", "width = wide"),
    "match.treshold: is not a known key": ("threshold =", "treshold ="),
    "match.threshold: .*0.375": ("0.345", "0.4"),
    "match: threshold . slack may be at most 0.375: .* set slack to 0.005": ("0.345", "0.37"),
    'parties.1.api_url: must be "https': ("https://party1", "http://party1"),
    'parties.2.peer_addresses.0: must be "host:port"': ("party2.example:7000", "party2.example"),
    "parties.0.name: must not hold control": ("Zürich", r"\u001b[2J"),
    "parties 0 and 2 list different numbers": ('"party2.example:7000", ', ""),
    "parties 0 and 1 have the same certificate": (CARDS[1].certificates[0], CARDS[0].certificates[0].strip()),
    "parties.0.certificates.0: must be one PEM": (CARDS[0].certificates[0], CARDS[0].certificates[0] * 2),
    "parties.1.certificates.0: must be one PEM": (CARDS[1].certificates[0][92:157], ""),
    "a cluster has 3 parties, not 2": (TEXT[TEXT.rindex("[[parties]]") :], ""),
    "is nested too deeply": ("width = 200", "width = " + "[" * 5000),
    "is larger than": ("width = 200", "#" * MAX_TOML_BYTES),
}


@pytest.mark.parametrize("cause", BAD_EDITS)
def test_errors_name_the_file_and_the_cause(load, cause):
    with pytest.raises(ConfigError, match=rf"file\.toml: {cause}"):
        load(TEXT.replace(*BAD_EDITS[cause]))


def test_unreadable_files(load, tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml: No such file"):
        Cluster.load(tmp_path / "absent.toml")
    with pytest.raises(ConfigError, match=r"file\.toml: is not UTF-8 text \(at line 2\)"):
        load(b'# card\nname = "Z\xfcrich"', Card)


def test_a_private_key_in_a_card_is_refused_and_not_shown(load):
    key, certificate = make_identity("party", 1)
    with pytest.raises(ConfigError, match="must be one PEM certificate") as error:
        load(CARDS[0].dump().replace(CARDS[0].certificates[0], certificate + key), Card)
    assert key.splitlines()[1] not in str(error.value)


def test_the_same_card_twice_is_refused():
    with pytest.raises(ConfigError, match="parties 0 and 2 have the same certificate"):
        Cluster.create([CARDS[0], CARDS[1], CARDS[0]], 256)


def test_addresses():
    assert split_address("[::1]:70") == ("::1", 70)
    for bad in ("host", ":70", "::1:70", "host:70000", "host:70/path", "me@host:70", "https://host:70", "a..b:70"):
        with pytest.raises(ValueError):
            split_address(bad)


def test_damaged_files_load_or_get_a_one_line_error(load):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        data = bytearray(TEXT.encode())
        start = rng.randrange(len(data))
        data[start : start + rng.randrange(4)] = rng.choice([b"", b"\n", b'"', b"[", b"=", rng.randbytes(2)])
        try:
            load(bytes(data))
        except ConfigError as error:
            refused += 1
            assert str(error).isprintable()
    assert refused > 50


def test_clients_import_it_without_the_heavy_libraries():
    code = (
        "import sys, iris_mpc.cluster.file, iris_mpc.cluster.tls; print({'torch', 'numba', 'cupy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
