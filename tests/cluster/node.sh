#!/bin/bash
# Process 1 of the node. When it ends, the kernel ends all the rest.
set -euo pipefail; [ $$ = 1 ] || exit 1; cd "$S"; trap exit TERM
say() { echo "$SECONDS s: $*"; }
until_ok() { for _ in $(seq 450); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done; echo "never: $*"; exit 1; }
hostname node; mount -t proc proc /proc
# /sys is read-only, and shows only our network and our cgroups.
mount -t sysfs -o ro sysfs /sys; mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ name _; do
  at=/sys/fs/cgroup/${name#name=}
  case $name in
    "") mkdir "${at}unified"; mount -t cgroup2 cgroup2 "${at}unified";;
    name=*) mkdir "$at"; mount -t cgroup -o "none,$name" cgroup "$at";;
    *) mkdir "$at"; mount -t cgroup -o "$name" cgroup "$at";;
  esac
done </proc/self/cgroup
# /proc/sys is read-only but for net/, which is per namespace. The kubelet wants to set six machine-wide
# values. It gets plain private files that already hold them, so the machine's own stay as they are.
mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net; mount -o remount,bind,ro /proc/sys
mkdir sysctl
for each in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  f=sysctl/$(basename "${each%=*}"); echo "${each#*=}" >"$f"; mount --bind -o ro "$f" "/proc/sys/${each%=*}"
done
for d in /run /var/lib /var/log; do mkdir -p "root$d"; mount --bind "root$d" $d; done
mount --make-rshared /   # new peer groups: they were made private first
ip link set lo up; ip link add cni0 type bridge; ip addr add 10.244.0.1/24 dev cni0; ip link set cni0 up
mkdir -p cni pki; : >resolv.conf
cat >cni/10.conflist <<E
{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0","ipam":{"type":"host-local","subnet":"10.244.0.0/24","rangeStart":"10.244.0.2"}}]}
E
cat >containerd.toml <<E
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true  # Never ask to be spared by the OOM killer ahead of others on this machine.
  disable_apparmor = true        # This kernel has none.
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$K/env/lib/cni"
    conf_dir = "$S/cni"
E
key() { openssl ecparam -name prime256v1 -genkey -noout -out "pki/$1.key"; }
key ca; key sa; key all
openssl req -x509 -key pki/ca.key -subj /CN=test-ca -days 2 -out pki/ca.crt
openssl req -x509 -key pki/all.key -CA pki/ca.crt -CAkey pki/ca.key -subj /O=system:masters/CN=admin -days 2 -out pki/all.crt \
  -addext subjectAltName=IP:127.0.0.1,IP:10.244.0.1 -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
cat >kubeconfig <<E
{"apiVersion":"v1","kind":"Config","current-context":"t","contexts":[{"name":"t","context":{"cluster":"t","user":"t"}}],
"clusters":[{"name":"t","cluster":{"server":"https://127.0.0.1:6443","certificate-authority":"$S/pki/ca.crt"}}],
"users":[{"name":"t","user":{"client-certificate":"$S/pki/all.crt","client-key":"$S/pki/all.key"}}]}
E
cat >kubelet.yaml <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $S/pki/ca.crt}}
tlsCertFile: $S/pki/all.crt
tlsPrivateKeyFile: $S/pki/all.key
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
hairpinMode: none
resolvConf: $S/resolv.conf
volumePluginDir: $S/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
podPidsLimit: 512
failSwapOn: false
E
export KUBECONFIG=$S/kubeconfig
containerd -c containerd.toml >log/containerd 2>&1 &
etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380 >log/etcd 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 10.244.0.1 \
  --tls-cert-file pki/all.crt --tls-private-key-file pki/all.key --client-ca-file pki/ca.crt --authorization-mode RBAC \
  --kubelet-client-certificate pki/all.crt --kubelet-client-key pki/all.key --kubelet-preferred-address-types InternalIP \
  --service-account-key-file pki/sa.key --service-account-signing-key-file pki/sa.key --service-account-issuer test \
  --service-cluster-ip-range 10.96.0.0/24 >log/apiserver 2>&1 &
until_ok test -S /run/containerd/containerd.sock
(for i in pause workspace; do ctr -n k8s.io images import "$K/$i.tar"; done; say images) & images=$!
until_ok kubectl get --raw /readyz; say apiserver
kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file pki/ca.crt \
  --controllers serviceaccount,namespace,garbagecollector,resourcequota,nodelifecycle,podgc,job,ttl-after-finished,root-ca-cert-publisher >log/controllers 2>&1 &
kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 >log/scheduler 2>&1 &
wait $images
kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip 10.244.0.1 >log/kubelet 2>&1 &
until_ok kubectl get serviceaccount default
until_ok kubectl wait node/node --for condition=Ready --timeout 1s
untainted() { [ -z "$(kubectl get node node -o 'jsonpath={.spec.taints}')" ]; }; until_ok untainted
say ready; touch ready
sleep "$LIFE" & wait $!
