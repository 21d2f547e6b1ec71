#!/bin/bash
# Ends the node that up.sh started, and removes its cgroups and its state. Its mounts go with its namespace.
set -euo pipefail
K=$(readlink -m "${K:-$(dirname "$0")/../../.tools/cluster}"); S=$K/state; [ -d "$S" ] || exit 0
pid=$(cat "$S/unshare.pid" 2>/dev/null || true); pids=$(grep '^/sys/fs/cgroup/pids/' "$S/cgroups" || true)
# Only if that id is still in the cgroup that we made.
if [ -n "$pid" ] && [ -n "$pids" ] && grep -qx "$pid" "$pids/cgroup.procs" 2>/dev/null; then kill -KILL "$pid"; fi
while read -r c; do
  for _ in $(seq 150); do [ -d "$c" ] || break; find "$c" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1; done
  [ ! -d "$c" ] || { echo "$c is still in use" >&2; exit 1; }
done <"$S/cgroups"
rm -rf --one-file-system "$S"
