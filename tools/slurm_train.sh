#!/usr/bin/env bash
# Usage: slurm_train.sh PARTITION JOB_NAME CONFIG [train.py's flags]
# Set GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS to size the job.
set -euo pipefail
GPUS=${GPUS:-4}
GPUS_PER_NODE=${GPUS_PER_NODE:-$GPUS}
read -ra EXTRA <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" \
  --gres="gpu:$GPUS_PER_NODE" \
  --ntasks="$GPUS" \
  --ntasks-per-node="$GPUS_PER_NODE" \
  --cpus-per-task="${CPUS_PER_TASK:-5}" \
  --kill-on-bad-exit=1 \
  "${EXTRA[@]}" \
  "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$3" --launcher slurm "${@:4}"
