import gc

from hypothesis import HealthCheck, settings

from tests.mockcard.fixtures import any_card, mock_card, mock_card_in_subprocesses  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    why = "on a real GPU, give each array an allocation of its own, so that compute-sanitizer knows its bounds"
    parser.addoption("--unpooled", action="store_true", help=why)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that torch, CuPy and the other libraries have loaded
