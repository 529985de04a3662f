#!/usr/bin/env bash
# The batch script: slurm.sh STATE RESTARTS COMMAND...
state=$1 restarts=$2
shift 2
rm -f "$state/status"

# The warning before a time limit goes to the tasks alone. If this shell is signalled too, Slurm is
# cancelling the job or requeueing it itself.
trap 'signalled=1' TERM
signalled=0
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

# No task is killed because another has ended: it may still be saving, or have a longer shard.
srun --label --kill-on-bad-exit=0 --wait=0 "$@"
status=$?
echo $status > "$state/status"
if ((status == 143 && !signalled && ${SLURM_RESTART_COUNT:-0} < restarts)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
