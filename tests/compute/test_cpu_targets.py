"""The kernels on other processors, and their cache. Each case compiles them in a fresh process."""

import os
import platform
import subprocess
import sys

import llvmlite.binding
import pytest

START = ["-c", "from iris_mpc.compute.cpu import CpuBackend; CpuBackend()"]
FILES = [__file__.replace("_targets", ""), __file__.replace("compute/test_cpu_targets", "mpc/test_arithmetic")]
EXACT = ["-q", "-p", "no:cacheprovider", *FILES, "-k", "scores or products or test_arithmetic"]


def start(arguments, **variables):
    return subprocess.Popen([sys.executable, *arguments], env=os.environ | variables)


@pytest.mark.parametrize(
    ("name", "features"),
    [
        pytest.param("generic", "", marks=pytest.mark.slow),  # the portable code, which ARM runs too
        pytest.param("haswell", "avx2 fma", marks=pytest.mark.slow),
        pytest.param("core2", "sse2 ssse3", marks=pytest.mark.slow),
        pytest.param("alderlake", "avx2 avxvnni", marks=pytest.mark.slow),
        pytest.param("skylake-avx512", "avx2 avx512bw avx512vl", marks=pytest.mark.slow),
    ],
)
def test_scores_are_exact_on(name, features, tmp_path):
    host = llvmlite.binding.get_host_cpu_features()
    if features and (platform.machine() != "x86_64" or not all(map(host.get, features.split()))):
        pytest.skip(f"this processor cannot run {name} code")
    flags = ",".join(f"+{feature}" for feature in features.split())
    assert (
        start(
            ["-m", "pytest", *EXACT], NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=flags, NUMBA_CACHE_DIR=str(tmp_path)
        ).wait()
        == 0
    )


@pytest.mark.slow
def test_scores_are_exact_with_avx512_vnni_spelt_out(tmp_path):
    assert start(["-m", "tests.compute.spelt_out_vnni", *EXACT], NUMBA_CACHE_DIR=str(tmp_path)).wait() == 0


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86-64")
def test_the_kernels_compile_for_avx512_vnni(tmp_path):
    look = (
        "from iris_mpc.compute.cpu.byte_product import multiply_by_bytes\n"
        "(text,) = multiply_by_bytes.inspect_asm().values()\n"
        "assert all(word in text for word in ('vpdpbusd', 'vpdpwssd', '%zmm')) and 'vpmaddwd' not in text"
    )
    target = {"NUMBA_CPU_NAME": "cascadelake", "NUMBA_CPU_FEATURES": "+avx2,+avx512bw,+avx512vl,+avx512vnni"}
    assert start(["-c", look], NUMBA_CACHE_DIR=str(tmp_path), **target).wait() == 0


@pytest.mark.slow
def test_three_processes_fill_one_cache_at_once(tmp_path):
    processes = [start(START, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    assert start(START, NUMBA_CACHE_DIR=str(tmp_path)).wait() == 0
    assert written and written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}


@pytest.mark.slow
def test_starts_with_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    only_there = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{tmp_path}/file/cache",
    }
    assert start(START, **only_there).wait() == 0
