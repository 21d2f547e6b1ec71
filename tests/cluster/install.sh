#!/bin/bash
# Programs and images for the test cluster. It needs root, and installs nothing outside $K.
set -euo pipefail
K=$(readlink -m "${K:-$(dirname "$0")/../../.tools/cluster}"); mkdir -p "$K"; cd "$K"
[ -x env/bin/kubelet ] || MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$K/mamba} micromamba create -y -q -p "$K/env" -c conda-forge \
  kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd runc cni-plugins
if [ ! -x deb/usr/bin/containerd ]; then
  mkdir -p debs; (cd debs; apt-get update -qq; apt-get download -qq containerd debootstrap; for d in *.deb; do dpkg -x "$d" ../deb; done)
fi
image() { # name, root folder, command: a one-layer archive that both ctr and podman load
  local t; t=$(mktemp -d "$K/img.XXXX"); tar -C "$2" --numeric-owner -cf "$t/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/usr/local/bin:/usr/bin:/bin"],"Cmd":["%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$3" "$(sha256sum <"$t/layer.tar" | cut -d' ' -f1)" >"$t/config.json"
  printf '[{"Config":"config.json","RepoTags":["localhost/%s:1"],"Layers":["layer.tar"]}]' "$1" >"$t/manifest.json"
  tar -C "$t" -cf "$t/image.tar" manifest.json config.json layer.tar; mv "$t/image.tar" "$K/$1.tar"; rm -r "$t"
}
if [ ! -f pause.tar ]; then
  mkdir -p pause-root
  gcc -static -Os -x c -o pause-root/pause - <<'C'
#include <signal.h>
#include <unistd.h>
static void bye(int s) { _exit(0); }
int main(void) { signal(SIGTERM, bye); signal(SIGINT, bye); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
C
  image pause pause-root /pause
fi
if [ ! -f workspace.tar ]; then
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(RELEASE) $(REPO_URI)' | awk '$1=="bookworm" && !n++ {print $2}')
  rm -rf --one-file-system workspace-root
  DEBOOTSTRAP_DIR=$K/deb/usr/share/debootstrap unshare --mount --pid --fork --mount-proc \
    deb/usr/sbin/debootstrap --variant=minbase --include=python3,git,ripgrep bookworm "$K/workspace-root" "$mirror" >debootstrap.log 2>&1
  rm -rf workspace-root/var/cache/apt/archives/*.deb workspace-root/var/lib/apt/lists/* workspace-root/usr/share/{doc,man,locale}
  : >workspace-root/etc/resolv.conf; : >workspace-root/etc/apt/sources.list
  image workspace workspace-root /bin/bash; rm -rf --one-file-system workspace-root
fi
