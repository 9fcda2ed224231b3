#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 -t 10
# Snakemake sends each of its jobs to one open run, inside this allocation:  sbatch job.sh
set -eu

run=$PWD/workflow-$SLURM_JOB_ID.hq
hqt run --open --dir="$run" &
hqt wait "$run" --ready --timeout=5m
snakemake --jobs 100 --cluster-sync "hqt add '$run' --wait --cpus={threads} --"
hqt close "$run"
wait $!
