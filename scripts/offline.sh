#!/usr/bin/env bash
# Usage: scripts/offline.sh COMMAND...
#
# Runs COMMAND with loopback as its only network. Use it for every test and benchmark that starts
# Ray, which otherwise queries cloud metadata addresses, even with usage statistics off, and finds
# its own address by routing to a public one. Needs Linux, `ip`, and the right to create a network
# namespace (root has it); without them COMMAND does not run.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 COMMAND..." >&2
  exit 2
fi
for tool in unshare ip; do
  if ! command -v "$tool" >/dev/null; then
    echo "$0: cannot find '$tool'; on Debian, install util-linux and iproute2" >&2
    exit 2
  fi
done

scratch_home=$(mktemp -d)
trap 'rm -rf -- "$scratch_home"' EXIT
# Ray asks the metadata services who hosts it only when this file is missing from the home folder.
printf '{}\n' >"$scratch_home/ray_bootstrap_config.yaml"

export HOME=$scratch_home
export RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # makes Ray take 127.0.0.1 as its address

# The namespace holds even if a later Ray ignores the settings above.
unshare --net -- sh -c 'ip link set dev lo up && exec "$@"' sh "$@"
