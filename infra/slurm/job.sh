# shellcheck shell=bash disable=SC2154
# The end of the batch script, after this job's options and settings. A requeue runs it again from its top.
set -u
MOST_FAULTS=10
export SPOTFIT_STOP_FILE=$control/stops/$launch
mkdir -p "$control/stops" "$control/ends" "$control/requeues"
touch "$control/requeues/$launch"

end() { # STATE CAUSE REASON STATUS
  printf '{"state": "%s", "cause": "%s", "reason": "%s", "time": %s}' "$1" "$2" "$3" "$(date +%s)" >"$control/ends/.$launch"
  mv "$control/ends/.$launch" "$control/ends/$launch.json"
  rm -f "$control/jobs/$launch".{env,json,json.login} # each may hold a secret
  exit "$4"
}
count() { grep -c "$1" "$control/requeues/$launch"; }
is_asked_down() { grep -qs down "$SPOTFIT_STOP_FILE"; }
is_queued_again() { # as Slurm does itself when a node fails
  local restarts
  restarts=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/.* Restarts=\([0-9]*\).*/\1/p')
  ((${restarts:-0} > ${SLURM_RESTART_COUNT:-0}))
}

is_asked_down && end interrupted down "it was asked to stop" 0
rm -f "$SPOTFIT_STOP_FILE"
# shellcheck disable=SC1090
[ ! -f "$control/jobs/$launch.env" ] || . "$control/jobs/$launch.env"

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export SPOTFIT_LEADER=${address:-$first}:$((20000 + (SLURM_JOB_ID * 7 + ${SLURM_RESTART_COUNT:-0}) % 5000 * 2))
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}

if [ "$container" != native ]; then
  srun --ntasks-per-node=1 mkdir -p "$SPOTFIT_SCRATCH"
  binds=
  for folder in "${mounts[@]}"; do
    [ ! -e "$folder" ] || binds+=${binds:+,}$folder:$folder
  done
  if [ "$container" = pyxis ]; then
    srun_options+=("--container-mounts=$binds")
    # enroot gives a container no GPU without this. Slurm still limits it to the job's own.
    [ -z "$uses_gpus" ] || export NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
  else
    command=(apptainer exec ${uses_gpus:+--nv} --bind "$binds" "${command[@]}")
  fi
fi

# The stop goes by file, since `accelerate launch` kills its workers soon after a signal.
is_last_job=$(($(count time) + 1 >= most_jobs))
on_time_limit() {
  is_asked_down && return
  if ((is_last_job)); then echo "final: compute.max_hours"; else echo "the job's time limit"; fi >"$control/stops/.$launch"
  mv "$control/stops/.$launch" "$SPOTFIT_STOP_FILE"
}
is_cancelled=0
trap on_time_limit USR1
trap 'is_cancelled=1' TERM

srun --ntasks-per-node=1 --kill-on-bad-exit=1 "${srun_options[@]}" "${command[@]}" "$control/jobs/$launch.json" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done # a trap ends a wait early
wait "$step"
status=$?

((status == 0)) && end finished success "" 0
is_asked_down && end interrupted down "it was asked to stop" 0
((is_cancelled)) && exit "$status" # Slurm itself queues it again if that was a preemption
((status == 1)) && end failed failure "the trainer or its container failed" 1
if [ -f "$SPOTFIT_STOP_FILE" ]; then
  ((is_last_job)) && end interrupted deadline "it reached compute.max_hours" 0
  echo time >>"$control/requeues/$launch"
else
  (($(count fault) >= MOST_FAULTS)) && end failed crash-loop "it was queued again $MOST_FAULTS times after faults" 1
  echo fault >>"$control/requeues/$launch"
fi
echo "Queueing the job again, to resume."
scontrol requeue "$SLURM_JOB_ID" || is_queued_again || end interrupted stopped "this cluster allows no requeue" "$status"
sleep 60 & # until Slurm ends this script
wait
