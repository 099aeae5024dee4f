# Stands in for srun: starts this node's tasks of one step. `launch.sh` puts the sw_ settings before it.
sw_refuse() {
    # The script may well carry on, so the job is failed at its end.
    echo "srun $1 is not supported here; remove it" | tee "$SLICEWISE_STEPS/refused" >&2
    exit 2
}

sw_asked='' sw_each='' sw_step_nodes=$SLURM_NNODES
while [ $# -gt 0 ]; do
    sw_option=$1 sw_value=
    case $1 in
    --) shift && break ;;
    -[luvQK] | -K[01] | --label | --unbuffered | --verbose | --quiet | --kill-on-bad-exit | --overlap) ;;
    --exclusive | --exact)
        [ "$SLURM_GPUS_ON_NODE" = 1 ] || sw_bound=$((sw_bound ? sw_bound : -1))
        ;;
    --*=*) sw_option=${1%%=*} sw_value=${1#*=} ;;
    -[!-]?*) sw_value=${1#-?} sw_option=${1%"${1#-?}"} ;;
    -*) sw_value=${2-} && [ $# -gt 1 ] && shift ;;
    *) break ;;
    esac
    shift
    case $sw_option=$sw_value in
    -[luvQK]*= | --label= | --unbuffered= | --verbose= | --quiet= | --overlap= | --exclusive= | --exact=) ;;
    -[JWtm]=* | --job-name=* | --wait=* | --time=* | --kill-on-bad-exit=* | --distribution=* | --hint=*) ;;
    --cpu[-_]bind=* | --mem=* | --mem-*=* | --mpi=none | --export=ALL | --export=all) ;;
    --gpu-bind=none) sw_bound=0 ;;
    --gres=gpu:"$SLURM_GPUS_ON_NODE" | --gres=gpu:*:"$SLURM_GPUS_ON_NODE") ;;
    *=*[!0-9]* | *=0* | *=) sw_refuse "$sw_option $sw_value" ;;
    -c=* | --cpus-per-task=*) export SLURM_CPUS_PER_TASK="$sw_value" ;;
    -n=* | --ntasks=*) sw_asked=$sw_value ;;
    -N=* | --nodes=*) sw_step_nodes=$sw_value ;;
    --ntasks-per-node=*) sw_each=$sw_value ;;
    --gpus-per-task=*) sw_bound=$sw_value sw_sharing=1 ;;
    -G="$SLURM_GPUS_ON_NODE" | --gpus="$SLURM_GPUS_ON_NODE" | --gpus-per-node="$SLURM_GPUS_ON_NODE") ;;
    *) sw_refuse "$sw_option $sw_value" ;;
    esac
done
[ $# -gt 0 ] || sw_refuse "without a command"

sw_all=$sw_tasks
[ -n "$sw_asked" ] || sw_asked=$((${sw_each:-0} ? ${sw_each:-0} * sw_step_nodes : sw_tasks))
if [ "$sw_asked" = 1 ]; then
    sw_here=$((SLURM_NODEID == 0)) sw_first=0
elif [ "$sw_step_nodes" != "$SLURM_NNODES" ]; then
    sw_refuse "on $sw_step_nodes of $SLURM_NNODES nodes"
elif [ "$sw_asked" != "$sw_tasks" ]; then
    [ $((sw_asked % SLURM_NNODES)) = 0 ] || sw_refuse "with $sw_asked tasks on $SLURM_NNODES nodes"
    sw_here=$((sw_asked / SLURM_NNODES))
    sw_first=$((sw_here * SLURM_NODEID))
fi
[ "$SLURM_GPUS_ON_NODE" = 1 ] && sw_bound=0
# Slurm would give steps that run side by side different GPUs.
[ "$sw_bound" != 0 ] && [ "$sw_asked" -lt "$sw_all" ] && sw_refuse "for a part of the job's GPUs"
[ $((sw_here * sw_bound)) -gt $((SLURM_GPUS_ON_NODE * sw_sharing)) ] && sw_refuse "with more GPUs than the job has"
export SLURM_NTASKS="$sw_asked" SLURM_NPROCS="$sw_asked" SLURM_STEP_NUM_TASKS="$sw_asked"

sw_task() {
    export SLURM_LOCALID="$1" SLURM_PROCID=$((sw_first + $1))
    if [ "$sw_bound" -gt 0 ]; then
        sw_from=$(($1 / sw_sharing * sw_bound + 1))
        CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f"$sw_from-$((sw_from + sw_bound - 1))")
    fi
    shift
    exec "$@"
}
[ "$sw_here" = 1 ] && sw_task 0 "$@"

# As in `launch.sh`.
trap : HUP INT QUIT USR1 USR2 ALRM TERM XCPU VTALRM
sw_local=0 sw_pids='' sw_status=0
while [ "$sw_local" -lt "$sw_here" ]; do
    sw_task "$sw_local" "$@" &
    sw_pids="$sw_pids $!" sw_local=$((sw_local + 1))
done
for sw_pid in $sw_pids; do
    # A signal ends `wait` early, while the task may still be saving its work.
    while wait "$sw_pid"; sw_own=$? && kill -0 "$sw_pid" 2>/dev/null; do :; done
    [ "$sw_own" -gt "$sw_status" ] && sw_status=$sw_own
done
exit "$sw_status"
