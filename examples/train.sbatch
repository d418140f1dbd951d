#!/bin/sh
# usage: lipnode init (once), then: sbatch train.sbatch mnist --data ~/data/mnist
#SBATCH --job-name=lipnode
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --requeue
# Add --gpus-per-node=N for GPUs. Each task uses all that it is given.

# With the state beside the job, submitting it again resumes, on whichever nodes it gets.
exec srun lipnode start "$@" --state-dir "$PWD/lipnode-state" --set min_nodes="$SLURM_NTASKS"
