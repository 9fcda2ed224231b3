#!/bin/bash
#SBATCH --array=1-20%8
#SBATCH --cpus-per-task=1 --mem=100M --time=5
#SBATCH --output=logs/%x_%a.out --job-name=squares

scratch=${TMPDIR:-/tmp}/job.$SLURM_JOB_ID
mkdir "$scratch" && trap 'rm -r "$scratch"' EXIT
seq "$SLURM_ARRAY_TASK_ID" >"$scratch/numbers"
# shellcheck disable=SC2016
srun awk '{ sum += 2 * $1 - 1 } END { print sum }' "$scratch/numbers"
