#!/usr/bin/env bash
# From the top of the checkout, with conebench's environment active:
#
#   sbatch launch/slurm.sbatch experiment=unseen_noise speech.root=DIR noise.root=DIR
#
# If the job runs out of time, submit it again: it resumes from the cache.
#SBATCH --job-name=conebench
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=02:00:00
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
get_address() { getent ahostsv4 "$1" | awk '$1 !~ /^127\./ && !found++ {print $1}'; }
head=$(get_address "${nodes[0]}")

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# Another job's head may share this node. Jobs that start together start their search at different ports.
CONEBENCH_RAY_PORT=$((20000 + SLURM_JOB_ID % 10000))
while (exec 3<>"/dev/tcp/$head/$CONEBENCH_RAY_PORT") 2>/dev/null; do
  CONEBENCH_RAY_PORT=$((20000 + RANDOM % 10000))
done
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token CONEBENCH_RAY_PORT
export RAY_USAGE_STATS_ENABLED=0

# Ray's files go to each node's TMPDIR. That is often too long for a socket path, so Ray gets a short symlink.
ray_directory=/tmp/ray-$SLURM_JOB_ID
# shellcheck disable=SC2016  # Each node expands the command.
srun --ntasks-per-node=1 sh -c 'ln -sfT "$(mktemp -d)" "$1"' sh "$ray_directory"

# Slurm ends these steps with the job, so nothing has to be stopped by name.
start_node() {
  srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    launch/node.sh "${@:2}" --num-cpus="$SLURM_CPUS_PER_TASK" --temp-dir="$ray_directory" &
}
start_node "${nodes[0]}" head "$head"
for _ in {1..60}; do
  ray health-check --address="$head:$CONEBENCH_RAY_PORT" 2>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_node "$node" worker "$(get_address "$node")" "$head"
done

# Wait for every node, so that conebench checks them all before it starts.
timeout 300 python - "$head:$CONEBENCH_RAY_PORT" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray

ray.init(address=sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

conebench run "$@" ray.address="$head:$CONEBENCH_RAY_PORT"
