#!/usr/bin/env bash
# Everything that needs a GPU, within ten minutes: benches/gpu.sh [RESULTS_FOLDER]
# Each step leaves NAME.out and NAME.err, and a line in summary.txt. Exits 0 only if every step passed.
set -uo pipefail

results=$(realpath -m "${1:-results/gpu}")
cd "$(dirname "$0")/.." && mkdir -p "$results" && : > "$results/summary.txt" || exit 2
python=${PYTHON:-python}
deadline=580

# step NAME SECONDS COMMAND...
step() {
    local name=$1 limit=$2 start=$SECONDS outcome=passed
    shift 2
    ((limit > deadline - start)) && limit=$((deadline - start))
    if ((limit <= 0)); then
        outcome="FAILED (no time left)"
    else
        timeout --kill-after=5 "$limit" "$@" > "$results/$name.out" 2> "$results/$name.err" || outcome="FAILED ($?)"
    fi
    printf '%-22s %4d s  %s\n' "$name" $((SECONDS - start)) "$outcome" | tee -a "$results/summary.txt"
    [[ $outcome == passed ]]
}

tests=("$python" -m pytest -m gpu -q -rs --tb=short -p no:cacheprovider)
sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no --tool)
bench=("$python" -m iris_mpc bench --device cuda --json)
kernels=tests/compute/cuda

# The tests would skip without a usable GPU, so that ends the run here.
step usable 60 "$python" -c 'import sys; from iris_mpc.compute.cuda import unavailable; sys.exit(unavailable(0))' ||
    { cat "$results/usable.err" >&2; exit 2; }
step card 10 nvidia-smi
step versions 20 "$python" -c 'import cupy, torch; cupy.show_config(); print("torch", torch.__version__)'

step kernels 150 "${tests[@]}" $kernels
step bench-200 45 "${bench[@]}" --width 200
step bench-256 45 "${bench[@]}" --width 256 --entries 131072
step servers 150 "${tests[@]}" tests/gpu
step memcheck 90 "${sanitize[@]}" memcheck "${tests[@]}" $kernels -k "not full_sized and not protocol"
step racecheck 60 "${sanitize[@]}" racecheck "${tests[@]}" $kernels -k "equal_the_cpus or largest_limbs"
step synccheck 40 "${sanitize[@]}" synccheck "${tests[@]}" $kernels -k "equal_the_cpus or largest_limbs"
step bench-one-request 40 "${bench[@]}" --requests 1 --seconds 3
step bench-streamed-64 40 "${bench[@]}" --requests 64 --entries 98304 --gpu-memory-limit 256MiB --seconds 3
step bench-streamed-256 40 "${bench[@]}" --requests 256 --entries 98304 --gpu-memory-limit 256MiB --seconds 3
step conversion 40 "$python" benches/gpu_conversion.py

! grep -q FAILED "$results/summary.txt"
