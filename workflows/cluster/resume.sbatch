#!/usr/bin/env bash
# Runs a bigridge fit on one node, over as many time limits as it needs:
#
#     sbatch --time=4:00:00 --mem=32G workflows/cluster/resume.sbatch fit data.zarr --out model.zarr
#
# Shortly before the limit SLURM sends SIGUSR1. bigridge saves a checkpoint and exits with 75, the
# job goes back into the queue, and its next run resumes. Options to sbatch override these lines.
# None sets the memory, since a --mem here would make sbatch refuse --mem-per-cpu.
#SBATCH --job-name=bigridge
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

most_requeues=${MOST_REQUEUES:-20}
export DASK_NUM_WORKERS=$SLURM_CPUS_PER_TASK  # the threads
options=(--checkpoint "${CHECKPOINT_DIR:-$PWD/checkpoints}")
if ((${SLURM_MEM_PER_NODE:-0} > 0)); then
    options+=(--memory-limit "${SLURM_MEM_PER_NODE}MiB")
elif ((${SLURM_MEM_PER_CPU:-0} > 0)); then
    options+=(--memory-limit "$((SLURM_MEM_PER_CPU * SLURM_CPUS_ON_NODE))MiB")
fi

out_of_time=false
trap 'out_of_time=true; kill -USR1 $! 2>/dev/null' USR1
# On scancel and preemption, SLURM sends SIGTERM to bigridge as well. Stay until it has saved.
trap 'out_of_time=false' TERM

# In the background, since Bash runs no trap while a command is in the foreground. The user's
# options come last, and so override these.
bigridge "${1:?Give the command, such as: fit data.zarr --out model.zarr}" "${options[@]}" "${@:2}" &
while kill -0 $! 2>/dev/null; do wait $!; done
wait $!
status=$?

# Before the fit begins there is nothing to save, and the signal ends bigridge with another status.
if $out_of_time && ((status != 0 && status != 2 && status != 3)); then
    if ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
        echo "Requeueing job $SLURM_JOB_ID." >&2
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "Not requeued, after $most_requeues times. Submit the job again to go on." >&2
    fi
fi
exit "$status"
