# Runs a batch script as Slurm would. It follows the sw_ settings, which `launcher.py` puts before it.
sw_fail() {
    echo "slicewise: $1" >&2
    exit 2
}

SLURM_JOB_ID=$sw_number
if [ -n "$sw_ranges" ]; then
    sw_left=$SLICEWISE_ARRAY_INDEX
    # Each is FIRST:STEP:COUNT.
    for sw_range in $sw_ranges; do
        [ "$sw_left" -lt "${sw_range##*:}" ] && break
        sw_left=$((sw_left - ${sw_range##*:}))
    done
    sw_step=${sw_range#*:}
    export SLURM_ARRAY_TASK_ID=$((${sw_range%%:*} + sw_left * ${sw_step%:*}))
    SLURM_JOB_ID=$((sw_number + SLICEWISE_ARRAY_INDEX))
fi
[ "$SLICEWISE_ATTEMPT" -gt 1 ] && export SLURM_RESTART_COUNT=$((SLICEWISE_ATTEMPT - 1))

SLURMD_NODENAME=$(uname -n)
SLURM_NNODES=1 SLURM_NODEID=0 SLURM_GPUS_ON_NODE=1 SLURM_NODELIST=$SLURMD_NODENAME sw_first_gpu=0
if [ "$sw_gpus" -gt 1 ]; then
    SLURM_NNODES=$NNODES SLURM_NODEID=$NODE_RANK SLURM_GPUS_ON_NODE=$LOCAL_WORLD_SIZE
    sw_first_gpu=$SLICEWISE_FIRST_RANK
    [ "$NNODES" -gt 1 ] && SLURM_NODELIST=$MASTER_ADDR
fi
if [ -n "$sw_nodes" ]; then
    [ "$SLURM_NNODES" = "$sw_nodes" ] && [ $((SLURM_GPUS_ON_NODE * sw_nodes)) = "$sw_gpus" ] ||
        sw_fail "the script is for $sw_nodes node(s), but got $SLURM_NNODES, with $SLURM_GPUS_ON_NODE GPUs on this one; choose like nodes with --gpu-model or --label"
    sw_here=$((sw_tasks / sw_nodes))
    sw_first=$((sw_here * SLURM_NODEID))
else
    sw_here=$((sw_tasks * SLURM_GPUS_ON_NODE / sw_gpus)) sw_first=$((sw_tasks * sw_first_gpu / sw_gpus))
fi
[ -n "${SLURM_NTASKS_PER_NODE-}" ] && SLURM_NTASKS_PER_NODE=$sw_here
export SLURM_JOB_ID SLURMD_NODENAME SLURM_NNODES SLURM_NODEID SLURM_GPUS_ON_NODE SLURM_NODELIST
export SLURM_JOBID="$SLURM_JOB_ID" SLURM_JOB_NUM_NODES="$SLURM_NNODES" SLURM_JOB_NODELIST="$SLURM_NODELIST"
export SLURM_CPUS_ON_NODE=$((sw_cpus * SLURM_GPUS_ON_NODE)) SLURM_TASKS_PER_NODE="$sw_here"
export SLURM_JOB_CPUS_PER_NODE="$SLURM_CPUS_ON_NODE" SLURM_PROCID="$sw_first" SLURM_LOCALID=0

sw_dir=$(mktemp -d) || sw_fail "cannot make a temporary folder for the script; set TMPDIR"
trap 'rm -rf "$sw_dir"' EXIT
# These are meant for the script. This shell stays, or the job would end before that has saved its work.
# With VTALRM among them, the agent does not take this shell for the program that saves.
trap : HUP INT QUIT USR1 USR2 ALRM TERM XCPU VTALRM
printf %s "$SLICEWISE_SCRIPT" >"$sw_dir/script"
unset SLICEWISE_SCRIPT SLICEWISE_LAUNCH
mkdir "$sw_dir/bin"
export SLICEWISE_STEPS="$sw_dir" PATH="$sw_dir/bin:$PATH"
printf '#!/usr/bin/env %s\nsw_here=%s sw_first=%s sw_tasks=%s sw_bound=%s sw_sharing=%s\n%s' \
    "$sw_shell" "$sw_here" "$sw_first" "$sw_tasks" "$sw_bound" "$sw_sharing" "$sw_srun" >"$sw_dir/bin/srun"
printf '#!/bin/sh\n%s' "$sw_scontrol" >"$sw_dir/bin/scontrol"
chmod +x "$sw_dir"/bin/*
if [ "$sw_shell" = bash ]; then
    # Functions outlast a profile that sets PATH afresh.
    srun() { bash "$SLICEWISE_STEPS/bin/srun" "$@"; }
    scontrol() { sh "$SLICEWISE_STEPS/bin/scontrol" "$@"; }
    export -f srun scontrol
fi

sw_open() {
    mkdir -p -- "$(dirname -- "$1")" && true >>"$1" || sw_fail "cannot write $1; change --output or --error"
    [ -z "$sw_append" ] && [ "$SLICEWISE_ATTEMPT" = 1 ] && [ -f "$1" ] && true >"$1"
}
# The job's own log gets a copy, since running out of memory is told from it.
sw_copy() {
    mkfifo "$sw_dir/$1"
    (trap '' HUP INT QUIT USR1 USR2 ALRM TERM XCPU && exec tee -a -- "$2") <"$sw_dir/$1" &
    sw_copiers="${sw_copiers-} $!"
}
sw_name_files
[ -r "$sw_input" ] || sw_fail "cannot read $sw_input; change --input"
sw_open "$sw_output"
[ "$sw_error" = "$sw_output" ] || sw_open "$sw_error"
sw_copy out "$sw_output"
if [ "$sw_error" = "$sw_output" ]; then
    sw_interpret "$sw_dir/script" "$@" <"$sw_input" >"$sw_dir/out" 2>&1
else
    sw_copy err "$sw_error"
    sw_interpret "$sw_dir/script" "$@" <"$sw_input" >"$sw_dir/out" 2>"$sw_dir/err"
fi
sw_status=$?

# Not `wait`: what the script left running would keep the job alive.
for sw_copier in $sw_copiers; do
    sw_left=40
    while [ $((sw_left -= 1)) -gt 0 ] && kill -0 "$sw_copier" 2>/dev/null; do sleep 0.05; done
done
[ -e "$sw_dir/refused" ] && sw_fail "$(cat "$sw_dir/refused")"
exit "$sw_status"
