#!/bin/sh
# Everything that only a GPU can show, one check after another, each with a time limit.
#
#     tools/gpu_checks.sh FOLDER [CHECK ...]     by default the usual ones, in about 40 minutes
#
# A check is a name from `check` below, or a benchmark's path such as kernels/attention.
# All output goes to FOLDER/checks.log, beside the figures' files. It fails if any check does.
set -u
[ $# -gt 0 ] || { echo "usage: $0 FOLDER [CHECK ...]" >&2; exit 2; }
mkdir -p "$1" && out=$(cd "$1" && pwd) && shift && cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python3}
# Each test is named as it ends, so that a run that is cut off still shows which ones failed.
pytest="-m pytest -v -p no:cacheprovider --tb=short"
export FUSELET_DEVICE="${FUSELET_DEVICE:-gpu}" PYTHONUNBUFFERED=1

# The seconds that it may take, and Python's arguments.
run() {
    seconds=$1
    shift
    timeout --kill-after 5 "$seconds" "$python" "$@"
}

check() {
    case $1 in
    suite) OMP_NUM_THREADS=2 run 560 $pytest -n auto --maxprocesses 16 --dist worksteal \
        --sample "${SAMPLE:-0.1}" --ignore tests/parallel/test_jobs.py ;;
    sm_80 | sm_86 | sm_89) (export FUSELET_PLAN_FOR="$1" && check suite) ;;
    ranks) run 300 $pytest -n 3 tests/parallel/test_jobs.py ;;
    fuzz) OMP_NUM_THREADS=1 PYTHONPATH="tests:${PYTHONPATH:-}" \
        run 400 -m fuzzing 0 2000 --workers 16 --patience 60 ;;
    sanitize) run 240 tools/sanitize.py ;;
    yardstick) run 580 benchmarks/yardstick/run.py --json "$out/yardstick.json" ;;
    models | operations | programs) run 580 benchmarks/yardstick/run.py --suite "$1" \
        --json "$out/$1.json" ;;
    offload) run 150 benchmarks/memory/activations.py --trace "$out/offload.json" ;;
    quant_loss) run 240 benchmarks/accuracy/quant_loss.py --save "$out/loss.json" ;;
    *) run 240 "benchmarks/$1.py" ;;
    esac
}

[ $# -gt 0 ] || set -- suite sm_86 ranks fuzz sanitize yardstick models offload quant_loss \
    overheads/limits overheads/transformer_layers kernels/attention kernels/attention_fp8 \
    kernels/quantize kernels/ragged_dot tuning/gemv
failed=0
for name; do
    start=$(date +%s)
    echo "== $name" >>"$out/checks.log"
    check "$name" >>"$out/checks.log" 2>&1
    status=$?
    [ $status = 0 ] || failed=1
    echo "== $name: status $status after $(($(date +%s) - start)) s" | tee -a "$out/checks.log"
done
exit $failed
