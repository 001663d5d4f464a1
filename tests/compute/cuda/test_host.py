"""The shim and the stand-in catch the faults that they are there to catch."""

import numpy as np
import pytest

from tests.compute.cuda.host.kernels import KernelError

FAULTY = """
#define KERNEL extern "C" __global__ void
extern __shared__ uint4 shared[];
KERNEL store_word(char* data, long long at) { *(unsigned*)(data + at) = 1; }
KERNEL load_vector(char* data, long long at) { const uint4 v = *(uint4*)(data + at); data[0] = v.x + v.w; }
KERNEL store_shared(char* data, long long at) { shared[at].x = 1; }
KERNEL leave_early(char* data, long long at) { if (threadIdx.x < at) __syncthreads(); }
KERNEL pass_on(char* data, long long barrier) {
  ((char*)shared)[threadIdx.x] = 1;
  if (barrier) __syncthreads();
  data[threadIdx.x] = ((char*)shared)[threadIdx.x ^ 32];
}
"""


@pytest.fixture
def launch(host_card):
    cp = host_card()

    def launch(name, argument):
        data = cp.zeros(64, np.uint8)
        cp.RawModule(code=FAULTY, options=()).get_function(name)((1,), (64,), (data, argument), shared_mem=64)
        return cp.asnumpy(data)

    return launch


@pytest.mark.parametrize(
    ("name", "good", "bad", "fault"),
    [
        ("store_word", 60, 64, "out of bounds"),
        ("store_word", 0, -4, "out of bounds"),
        ("load_vector", 48, 64, "out of bounds"),
        ("load_vector", 16, 8, "misaligned"),
        ("store_shared", 3, 4, "out of bounds"),
        ("leave_early", 64, 32, "wait at a barrier"),
        ("leave_early", 0, 5, "different things"),
    ],
)
def test_faults_are_reported(launch, name, good, bad, fault):
    with pytest.raises(KernelError, match=fault):
        launch(name, np.int64(bad))
    launch(name, np.int64(good))


def test_a_missing_barrier_spoils_the_result(launch):
    assert (launch("pass_on", np.int64(1)) == 1).all()
    assert (launch("pass_on", np.int64(0)) != 1).any()


def test_a_parameter_of_the_wrong_size_is_refused(launch):
    with pytest.raises(KernelError, match="parameters"):
        launch("store_word", np.int32(0))


def test_host_and_device_arrays_do_not_mix(host_card):
    cp = host_card()
    here, there = np.zeros(2, np.uint32), cp.zeros(2, np.uint32)
    mixtures = (lambda: here ^ there, lambda: there ^ here, lambda: np.stack([there]), lambda: cp.stack([here]))
    for mix in (*mixtures, lambda: there.__setitem__(slice(None), here), lambda: here[there]):
        with pytest.raises(TypeError):
            mix()
