#!/bin/bash
# A real one-node Kubernetes in namespaces and cgroups of its own. Use it through ./in, end it with ./down.sh.
# It needs root and cgroup v1, which is why it is 1.34. One certificate serves for everything, so it is for tests only.
set -euo pipefail
HERE=$(dirname "$(readlink -f "$0")"); K=$(readlink -m "${K:-$(dirname "$0")/../../.tools/cluster}"); export K S=$K/state
[ ! -e "$S" ] || { echo "$S exists: run down.sh first" >&2; exit 1; }
[ -d /sys/fs/cgroup/memory ] || { echo "written for cgroup v1" >&2; exit 1; }
[ -f "$K/workspace.tar" ] || { echo "run install.sh first" >&2; exit 1; }
mkdir -p "$S/log"; began=$(date +%s.%N)
# One new cgroup beneath our own in each hierarchy. The node sees these as its roots.
while IFS=: read -r _ name path; do
  name=${name#name=}; parent=/sys/fs/cgroup/${name:-unified}${path%/}; own=$parent/k8s-test-$$
  mkdir "$own"; echo "$own" >>"$S/cgroups"
  if [ "$name" = cpuset ]; then for f in cpus mems; do cat "$parent/cpuset.$f" >"$own/cpuset.$f"; done; fi
  if [ "$name" = memory ]; then echo 6G >"$own/memory.limit_in_bytes"; fi
  if [ "$name" = pids ]; then echo 4000 >"$own/pids.max"; fi
done </proc/self/cgroup
(
  while read -r c; do echo $BASHPID >"$c/cgroup.procs"; done <"$S/cgroups"
  echo $BASHPID >"$S/unshare.pid"
  exec setsid env -i K="$K" S="$S" HOME="$S" LIFE="${LIFE:-3600}" PATH="$K/env/bin:$K/deb/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin" \
    unshare --mount --net --pid --cgroup --ipc --uts --fork --kill-child --propagation private bash "$HERE/node.sh"
) </dev/null >"$S/log/node" 2>&1 &
for _ in $(seq 1200); do
  [ -e "$S/ready" ] && { awk "BEGIN {printf \"up in %.1f s\n\", $(date +%s.%N) - $began}"; exit 0; }
  kill -0 $! 2>/dev/null || break; sleep 0.1
done
tail -5 "$S"/log/* >&2; exit 1
