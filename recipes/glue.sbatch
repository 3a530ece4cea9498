#!/usr/bin/env bash
# recipes/glue.sh with the paper's sweep, as a Slurm array in which each task runs one shard.
#
#   sbatch [--array 1-N] recipes/glue.sbatch MODEL GLUE_DIR [TASK...] [synclm finetune flags]
#
# A task has 30 trials, so N need not be larger.
# Submit it again to run what is missing, and end with `synclm report`.
#SBATCH --job-name=synclm-glue
#SBATCH --array=1-30
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=24G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Slurm runs a copy of this file, so $0 does not locate the recipe.
recipe=recipes/glue.sh
[[ -f $recipe ]] || recipe=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)\.sbatch.*|\1.sh|p' | uniq)

shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))
shard_count=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
if ((shard_count != ${SLURM_ARRAY_TASK_COUNT:-shard_count})); then
  echo "error: --array has gaps, whose trials would not run. Give one range: finished trials are skipped." >&2
  exit 2
fi
exec bash "$recipe" "$@" --sweep --shard "$shard/$shard_count"
