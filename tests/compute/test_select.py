from types import SimpleNamespace

import pytest

from iris_mpc.compute import cuda
from iris_mpc.compute.select import select_backend
from iris_mpc.errors import ConfigError


def test_without_a_gpu_only_auto_falls_back(monkeypatch):
    monkeypatch.setattr(cuda, "unavailable", lambda index: f"there is no GPU {index}")
    backend, why = select_backend("auto", None)
    assert (backend.name, why) == ("cpu", "cpu, because there is no GPU 0")
    with pytest.raises(ConfigError, match="there is no GPU 3"):
        select_backend("cuda:3", None)


@pytest.mark.parametrize(("device", "name"), [("auto", "cuda:0"), ("cuda", "cuda:0"), ("cuda:2", "cuda:2")])
def test_with_a_gpu(device, name, monkeypatch):
    monkeypatch.setattr(cuda, "unavailable", lambda index: None)
    monkeypatch.setattr(cuda, "CudaBackend", lambda index, limit: SimpleNamespace(name=f"cuda:{index}", limit=limit))
    backend, why = select_backend(device, 5)
    assert (backend.name, backend.limit) == (name, 5)
    assert why.startswith(name)
    assert select_backend("cpu", 5)[0].name == "cpu"


@pytest.mark.parametrize("device", ["", "gpu", "cuda:", "cuda:-1", "auto:1", "cpu\n"])
def test_an_unknown_device_is_named(device):
    with pytest.raises(ConfigError, match="device must be"):
        select_backend(device, None)
