import shutil
import sys

import pytest

from iris_mpc.compute.cuda import CudaBackend, unavailable
from tests.compute.cuda.host.standin import StandIn


@pytest.fixture
def host_card(monkeypatch):
    """Call it to put a stand-in, which it returns, in CuPy's place."""
    if not shutil.which("g++"):
        pytest.skip("running the kernels on the host needs g++")

    def install(**card):
        monkeypatch.setitem(sys.modules, "cupy", StandIn(**card))
        return sys.modules["cupy"]

    return install


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def new_backend(request):
    """Makes backends from a memory limit: on the stand-in's second card, and on a real GPU."""
    if request.param == "host":
        request.getfixturevalue("host_card")()
    elif obstacle := unavailable(0):
        pytest.skip(obstacle)
    return lambda limit=None: CudaBackend(int(request.param == "host"), limit)


@pytest.fixture
def cuda(new_backend):
    return new_backend()
