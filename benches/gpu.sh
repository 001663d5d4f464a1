#!/usr/bin/env bash
# Everything that needs a GPU, in two parts of at most ten minutes: benches/gpu.sh tests|benches [RESULTS_FOLDER]
# Each step leaves NAME.out and NAME.err, and a line in summary.txt. Exits 0 only if every step passed.
set -uo pipefail

part=${1:-}
[[ $part == tests || $part == benches ]] || { echo "usage: $0 tests|benches [RESULTS_FOLDER]" >&2; exit 2; }
results=$(realpath -m "${2:-results/gpu-$part}")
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

# benchmark NAME SECONDS
benchmark() { step "$1" "$2" "$python" -m benches --device cuda --output "$results/$1.json" "$1"; }

tests=("$python" -m pytest -m gpu -q -rs --tb=short -p no:cacheprovider)
sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no --tool)
kernels=tests/compute/cuda

# The tests would skip without a usable GPU, so that ends the run here.
step usable 60 "$python" -c 'import sys; from iris_mpc.compute.cuda import unavailable; sys.exit(unavailable(0))' ||
    { cat "$results/usable.err" >&2; exit 2; }
step card 10 nvidia-smi
step versions 20 "$python" -c 'import cupy, torch; cupy.show_config(); print("torch", torch.__version__)'

if [[ $part == tests ]]; then
    step kernels 150 "${tests[@]}" $kernels
    step servers 150 "${tests[@]}" tests/gpu
    step links 90 "${tests[@]}" tests/net
    step shards 90 "${tests[@]}" tests/server/shards
    step bench 40 "${tests[@]}" tests/bench
    step memcheck 90 "${sanitize[@]}" memcheck "${tests[@]}" $kernels -k "not full_sized and not protocol"
    step racecheck 60 "${sanitize[@]}" racecheck "${tests[@]}" $kernels -k "equal_the_cpus or largest_limbs"
    step synccheck 40 "${sanitize[@]}" synccheck "${tests[@]}" $kernels -k "equal_the_cpus or largest_limbs"
else
    benchmark screen 90
    benchmark steps 40
    benchmark one_request 60
    benchmark conversion 40
    benchmark streaming 180
    benchmark one_device 360
fi

! grep -q FAILED "$results/summary.txt"
