#!/usr/bin/env bash
# Run one node of a Ray cluster in the foreground, with token authentication and no usage reports.
#
#   node.sh head   THIS_IP            [options for ray start]
#   node.sh worker THIS_IP  HEAD_IP   [options for ray start]
#
# RAY_AUTH_TOKEN must hold the same secret on every node. Ending this script ends the node.
set -euo pipefail

role=${1:?give head or worker}
node_ip=${2:?give the address of this machine}
port=${CONEBENCH_RAY_PORT:-6379}
: "${RAY_AUTH_TOKEN:?set it to one secret on every node, such as the output of: openssl rand -hex 32}"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# Ray's fixed ports would collide with those of another cluster on this machine. 0 selects unused ports.
port_options=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

case $role in
  head)
    # Ray serves clients, on a fixed port, only if gRPC is installed, and otherwise refuses this option.
    client_options=()
    if python -c 'import grpc' 2>/dev/null; then client_options=(--ray-client-server-port=0); fi
    # The API server queries three cloud metadata addresses, even with the dashboard off, and no setting stops
    # it. conebench does not use that server, so it is not started. The patch fails if Ray renames the method.
    ray_without_api_server='
from unittest.mock import patch
from ray.scripts.scripts import main
with patch("ray._private.node.Node.start_api_server"):
    main()'
    exec python -P -c "$ray_without_api_server" start --block --head --node-ip-address="$node_ip" --port="$port" \
      --include-dashboard=false "${client_options[@]}" "${port_options[@]}" "${@:3}"
    ;;
  worker)
    exec ray start --block --node-ip-address="$node_ip" --address="${3:?give the address of the head}:$port" \
      "${port_options[@]}" "${@:4}"
    ;;
  *)
    echo "node.sh: the first argument is head or worker, not $role" >&2
    exit 2
    ;;
esac
