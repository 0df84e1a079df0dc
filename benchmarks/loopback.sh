#!/usr/bin/env bash
# Usage: loopback.sh COMMAND [ARGUMENT...]
#
# Keeps a peer from contacting other machines. Left alone, Flower reports usage and looks for
# updates, and Ray probes the cloud providers' metadata addresses to learn where it runs.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Turning off usage statistics does not stop Ray's probe; a cluster description in HOME does.
printf 'provider:\n  type: local\n' >"$scratch/ray_bootstrap_config.yaml"
export HOME=$scratch
export RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # On every system, this binds Ray to 127.0.0.1.
export FLWR_TELEMETRY_ENABLED=0
export FLWR_DISABLE_UPDATE_CHECK=1
export FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1

# A network namespace also stops whatever those settings miss. Only root can make one directly;
# other users need a user namespace around it.
for namespaces in "--net" "--net --map-root-user"; do
    read -ra flags <<<"$namespaces"
    if unshare "${flags[@]}" ip link set lo up 2>/dev/null; then
        unshare "${flags[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
        exit
    fi
done

echo "loopback.sh: no network namespace is available; relying on the settings alone" >&2
"$@"
