#!/bin/bash
# TUNESMITH_DB=postgresql://tuner@HOST/tunesmith sbatch docker/tune.sbatch [OPTIONS] SCRIPT [ARGS]
#
# Each member tunes on its own GPU, with a private Ray, and takes tasks that no other holds.
# The password belongs in ~/.pgpass. Options to sbatch override those below.
#SBATCH --job-name=tunesmith
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

if [[ ${TUNESMITH_DB-} != postgres*://* ]]; then
  echo "Set TUNESMITH_DB to a PostgreSQL URL: SQLite is for one writing host." >&2
  exit 2
fi

# With no shell in between, SIGTERM reaches tunesmith, which saves and hands its tasks back.
exec tunesmith tune "$@"
