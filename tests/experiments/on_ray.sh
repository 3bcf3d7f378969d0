#!/usr/bin/env bash
# Runs *on_ray.py with the given Python. Ray probes outside addresses when it starts, so the cluster lives in a network
# namespace that has only loopback. The PID namespace ends all of its processes with the test.
set -euo pipefail
python="$(realpath --no-symlinks "$1")"
cd "$(dirname "$0")/../.."

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
echo '{}' >"$scratch/ray_bootstrap_config.yaml" # where this exists, Ray asks no cloud for metadata
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" MPLCONFIGDIR="${XDG_CACHE_HOME:-$HOME/.cache}/matplotlib"
export HOME="$scratch" RAY_TMPDIR="$scratch" RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$("$python" -c 'import secrets; print(secrets.token_hex())')"
export PATH="$PATH:/usr/sbin:/sbin"

unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
    sh -c 'ip link set lo up && "$@"' sh "$python" -m pytest tests/experiments/*on_ray.py "${@:2}"
