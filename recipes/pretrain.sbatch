#!/usr/bin/env bash
# recipes/pretrain.sh on several nodes. Before its time runs out, it saves and requeues itself.
#
#   sbatch [--partition P] recipes/pretrain.sbatch SETTING DATA SAVE_DIR [fairseq-train flags]
#
# DATA and SAVE_DIR must be on a shared file system. It starts one trainer for each of
# --gpus-per-node, or with --gpus-per-node 0 for each task, and divides the CPUs among them.
#SBATCH --job-name=synclm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# Slurm runs a copy of this file, so $0 does not locate the recipe.
recipe=recipes/pretrain.sh
[[ -f $recipe ]] || recipe=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)\.sbatch.*|\1.sh|p')

gpus_per_node=${SLURM_GPUS_PER_NODE:-0}
gpus_per_node=${gpus_per_node##*:}  # the format is [TYPE:]COUNT
task_count=$SLURM_NTASKS
srun_flags=()
if ((gpus_per_node > 0)); then
  task_count=$((SLURM_JOB_NUM_NODES * gpus_per_node))
  srun_flags=(--ntasks-per-node "$gpus_per_node")
fi
cpus_per_task=$((SLURM_NTASKS * SLURM_CPUS_PER_TASK / task_count))
if ((cpus_per_task == 0)); then
  echo "error: the job has fewer CPUs than its $task_count GPUs. Raise --cpus-per-task." >&2
  exit 2
fi
echo "Starting $task_count trainers with $cpus_per_task CPUs each."
# From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task. Without --kill-on-bad-exit,
# the other ranks would wait for one that has failed.
srun_flags+=(--ntasks "$task_count" --cpus-per-task "$cpus_per_task" --kill-on-bad-exit=1)
export SLURM_CPUS_PER_TASK=$cpus_per_task OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus_per_task}

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

checkpoint=${3:-}/checkpoint_last.pt
# Each save replaces the file. Opening it makes NFS revalidate its cached attributes.
get_checkpoint_version() { stat --format '%i %y' - 2>/dev/null <"$checkpoint"; }
initial_version=$(get_checkpoint_version)

# shellcheck disable=SC2016  # each task expands these for itself
srun "${srun_flags[@]}" \
  bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS exec "$@"' \
  task bash "$recipe" "$@"
status=$?

# 143 is SIGTERM, whether the trainers saved first, were still starting, or outlived one that
# failed. Slurm does not requeue a pre-empted job that exits within its grace time.
if ((status == 143)); then
  if [[ $(get_checkpoint_version) != "$initial_version" ]] ||
    [[ $(scontrol show job "$SLURM_JOB_ID") == *PreemptTime=[0-9]* ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "error: the job was stopped before it saved $checkpoint, so it is not requeued." \
      "Unless a trainer failed above, raise --time: the job stops 10 minutes before it." >&2
  fi
fi
exit "$status"
