from types import SimpleNamespace

import pytest

from iris_mpc.compute.host_memory import available_bytes

MACHINE = 10_000
V2 = {"proc/self/cgroup": "0::/pod/app\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, MACHINE),
        (V2 | {"pod/app/memory.max": "max\n", "pod/app/memory.current": "5\n"}, MACHINE),
        (V2 | {"pod/app/memory.max": "900\n", "pod/app/memory.current": "200\n"}, 700),
        (V2 | {"pod/app/memory.max": "900\n", "pod/memory.max": "1000\n", "pod/memory.current": "600\n"}, 400),
        (V2 | {"memory.max": "900\n", "memory.current": "800\n", "memory.stat": "anon 500\ninactive_file 300\n"}, 400),
        (V2 | {"memory.max": "900\n", "memory.current": "901\n"}, 0),
        (V2 | {"memory.max": "99999\n", "memory.current": "1\n"}, MACHINE),
        (
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n",
                "memory/memory.limit_in_bytes": "900\n",
                "memory/memory.usage_in_bytes": "300\n",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50\n",
            },
            650,
        ),
    ],
)
def test_the_tightest_limit_counts(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=MACHINE))
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert available_bytes(tmp_path) == expected
