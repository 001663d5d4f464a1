"""The steps of benches/gpu.sh, the most telling first."""

import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_PYTHON = sys.executable
_KERNELS = "tests/compute/cuda"


class Step(NamedTuple):
    name: str
    kind: str  # a name for several steps at once
    limit_s: int
    shows: str
    command: list[str]  # run in ROOT
    not_rehearsed_because: str | None = None
    report: Path | None = None  # pytest's, which tells the tests that passed from those that were skipped


def card_check() -> Step:
    """Comes before any other step, which without a usable GPU would only skip or fail."""
    command = [_PYTHON, "-m", "benches.on_gpu.describe"]
    return Step("card", "card", 120, "the card, the versions, and that CUDA works", command)


def all_steps(results: Path, rehearsal: bool) -> list[Step]:
    tiny = ["--tiny"] if rehearsal else []
    # Plug-ins that happen to be on the host stay out of it: see PYTEST_DISABLE_PLUGIN_AUTOLOAD in __main__.py.
    pytest = [_PYTHON, "-m", "pytest", "-p", "pytest_timeout", "-p", "no:cacheprovider", "-m", "gpu and not slow"]
    small_only = ["-k", "not full_sized"]

    def tests(name: str, limit_s: int, shows: str, *arguments: str) -> Step:
        report = results / f"{name}.xml"
        command = [*pytest, "-v", "--tb=short", f"--junitxml={report}", *(small_only if rehearsal else []), *arguments]
        return Step(name, "tests", limit_s, shows, command, report=report)

    def sanitizer(tool: str, limit_s: int, shows: str, options: list[str], *arguments: str) -> Step:
        step = tests(tool, limit_s, shows, *small_only, *arguments)
        prefix = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", *options]
        reason = "compute-sanitizer needs a real card"
        return step._replace(kind="sanitizers", command=[*prefix, *step.command], not_rehearsed_because=reason)

    def benchmark(name: str, limit_s: int, shows: str) -> Step:
        command = [_PYTHON, "-m", "benches", "--device", "cuda", *tiny, "--output", str(results / f"{name}.json"), name]
        return Step(name, "benches", limit_s, shows, command)

    def profiler(tool: str, limit_s: int, shows: str, options: str, *more: str) -> Step:
        command = [tool, *options.split(), *more, _PYTHON, "-m", "benches.on_gpu.one_screen"]
        return Step(tool, "profiles", limit_s, shows, command, not_rehearsed_because=f"{tool} needs a real card")

    one_process = [_KERNELS, "tests/mockcard", "tests/service/test_device.py", "tests/party/test_statistics.py"]
    # racecheck is slow, and only these kernels use shared memory.
    shared_memory = [f"{_KERNELS}/test_{name}.py" for name in ("scores", "gates", "seal")]
    return [
        Step("proof", "tests", 120, "that a party would accept this GPU", [_PYTHON, "-m", "benches.on_gpu.proof"]),
        tests("kernels", 180, "that each kernel, and the protocol, gives the CPU's bytes", *one_process),
        benchmark("screen", 120, "the screen's rate beside the direct method's"),
        tests("servers", 240, "three server processes, also over NCCL and through a kill", "tests/gpu"),
        benchmark("steps", 60, "where the screen's time goes"),
        profiler(
            "ncu",
            150,
            "what limits each kernel of the screen",
            "--profile-from-start off --clock-control none --set detailed --launch-count 40",
        ),
        sanitizer(
            "memcheck",
            300,
            "that no kernel or circuit leaves its arrays, each of which gets an allocation of its own",
            ["--padding", "512"],
            "--unpooled",
            _KERNELS,
        ),
        benchmark("one_request", 90, "how fast one request reads a full card"),
        tests("links", 120, "the links between GPUs, and NCCL when a party is lost", "tests/net"),
        benchmark("one_device", 360, "the rate from request to stored result"),
        benchmark("streaming", 180, "a database that is streamed from the host"),
        benchmark("conversion", 60, "how fast stored people become spectra"),
        benchmark("transports", 150, "three server processes, over TLS and over NCCL")._replace(
            not_rehearsed_because="NCCL needs a real card"
        ),
        tests("shards", 150, "two shards a party over NCCL, through a kill", "tests/gallery/test_answers.py"),
        tests(
            "bench", 90, "the command `iris-mpc bench`", "tests/tools/test_bench.py", "tests/tools/test_yardsticks.py"
        )._replace(not_rehearsed_because="its tests are too large for the mock card"),
        sanitizer("racecheck", 240, "that no threads race in shared memory", [], *shared_memory),
        sanitizer("synccheck", 120, "that barriers are used rightly", [], *shared_memory),
        profiler(
            "nsys",
            90,
            "the screen's timeline, with the gaps that the host leaves",
            "profile --trace cuda --sample none --capture-range cudaProfilerApi --stats true --output",
            str(results / "nsys"),
        ),
    ]
