#!/bin/bash
# The first process of a local cluster, in its own PID, mount, network, IPC and UTS namespaces: when it dies, the kernel
# ends all the rest. It starts in the node's folder. Its arguments are the program that passes connections to the API
# server, whose listener is stdin.
set -euo pipefail
[ $$ = 1 ] || exit 1
NODE=10.200.0.1
STATE=/run/sealrun

if [ "$1" != --confined ]; then
  while read -r _ folder; do echo $$ > "$folder/cgroup.procs"; done < cgroups
  exec unshare --cgroup bash node.sh --confined "$@"
fi
shift
exec 3<&0 < /dev/null

mount_cgroups() {
  local controllers controller folder
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    if [ "$controllers" = unified ]; then
      mount -t cgroup2 cgroup2 /sys/fs/cgroup
      # A cgroup that hands controllers to its children may hold no process itself.
      mkdir /sys/fs/cgroup/init
      echo $$ > /sys/fs/cgroup/init/cgroup.procs
      for controller in $(< /sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" > /sys/fs/cgroup/cgroup.subtree_control
      done
      return
    fi
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
    if [[ $controllers == *,* ]]; then
      for controller in ${controllers//,/ }; do ln -s "$controllers" "/sys/fs/cgroup/$controller"; done
    fi
  done < cgroups
}

# The kubelet and CNI have paths built in. These mounts hide the machine's own, and perhaps sealrun's home with them.
mount_folders() {
  exec 4< "$SEALRUN_HOME"
  mount -t sysfs sysfs /sys
  mount_cgroups
  mount -t tmpfs tmpfs /run
  mkdir $STATE
  mount --no-canonicalize --bind . $STATE
  cd $STATE
  mkdir lib var-log
  mount --bind lib /var/lib
  mount --bind var-log /var/log
  if [ ! -e "$SEALRUN_HOME" ]; then
    mkdir -p "$SEALRUN_HOME"
    mount --no-canonicalize --bind /proc/self/fd/4 "$SEALRUN_HOME"
  fi
  exec 4<&-
  printf '127.0.0.1 localhost\n%s node\n' $NODE > hosts
  mount --bind hosts /etc/hosts
  # The kubelet would change these for the whole machine. It gets private files that hold what it wants.
  local setting name
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    name=${setting%=*}
    echo "${setting#*=}" > "/run/${name//\//.}"
    mount --bind "/run/${name//\//.}" "/proc/sys/$name"
  done
  mount --make-rshared /
}

# There is no link out, and no default route. All these settings belong to this network namespace alone.
make_network() {
  echo node > /proc/sys/kernel/hostname
  ip link set lo up
  ip link add node0 type bridge
  ip address add $NODE/32 dev node0
  ip link set node0 up
  ip route add 10.96.0.0/16 dev node0 src $NODE
  local setting
  for setting in ipv4/ip_forward bridge/bridge-nf-call-iptables bridge/bridge-nf-call-ip6tables; do
    echo 1 > /proc/sys/net/$setting
  done
}

make_certificates() {
  local key=(-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  local names=DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  openssl req "${key[@]}" -keyout ca.key -out ca.new -subj /CN=sealrun
  openssl req "${key[@]}" -keyout node.key -out node.crt -CA ca.new -CAkey ca.key -subj /O=system:masters/CN=node \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=IP:$NODE,IP:10.96.0.1,IP:127.0.0.1,$names"
  rm ca.key
  mv ca.new ca.crt
}

start() {
  local name=$1
  shift
  "$@" > "log/$name.log" 2>&1 3<&- &
  parts[$!]=$name
}

# Runs a part again after each end that was asked for, by a file NAME.restart that holds the seconds to stay away.
# shellcheck disable=SC2317 # `start` calls it.
restartable() {
  local name=$1
  shift
  while :; do
    "$@" &
    echo $! > "$name.pid"
    wait $! || true
    [ -e "$name.restart" ] || return
    sleep "$(< "$name.restart")"
    rm "$name.restart"
  done
}

await() {
  local pid deadline=$((SECONDS + 180))
  until "$@" > /dev/null 2>&1; do
    ((SECONDS < deadline)) || stop "gave up on: $*"
    for pid in "${!parts[@]}"; do kill -0 "$pid" 2> /dev/null || stop "${parts[pid]} ended"; done
    sleep 0.2
  done
}

stop() {
  local pid
  for pid in "${!parts[@]}"; do kill -0 "$pid" 2> /dev/null || tail -n 4 "log/${parts[pid]}.log"; done
  echo "$1"
  exit 1
}

parts=()
mount_folders
make_network
make_certificates 2> log/openssl.log
export HOME=$STATE PATH=$STATE/bin:$PATH KUBECONFIG=$STATE/admin.conf

# Its data is in memory: the cluster does not outlive its processes.
start etcd etcd --data-dir /run/etcd --logger zap --listen-peer-urls http://127.0.0.1:2380 \
  --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start containerd containerd --config containerd.toml
await bash -c ': < /dev/tcp/127.0.0.1/2379'
guards=(--authorization-mode='Node,RBAC')
if [ -e admission.yaml ]; then
  guards=(--authorization-config=authorization.yaml --admission-control-config-file=admission.yaml)
fi
start apiserver restartable apiserver kube-apiserver \
  --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE --bind-address=$NODE \
  --tls-cert-file=node.crt --tls-private-key-file=node.key --token-auth-file=tokens.csv --anonymous-auth=false \
  "${guards[@]}" --enable-admission-plugins=NodeRestriction --allow-privileged --profiling=false \
  --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=https://kubernetes.default.svc.cluster.local \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --kubelet-client-certificate=node.crt --kubelet-client-key=node.key --kubelet-certificate-authority=ca.crt \
  --kubelet-preferred-address-types=InternalIP \
  --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
await kubectl get --raw /readyz
"$@" $STATE <&3 > log/sealrun.log 2>&1 &
parts[$!]=sealrun
exec 3<&-
start controllers kube-controller-manager --kubeconfig=controllers.conf --leader-elect=false --secure-port=0 \
  --root-ca-file=ca.crt --service-account-private-key-file=accounts.key --use-service-account-credentials \
  --flex-volume-plugin-dir=$STATE/flex --kube-api-qps=200 --kube-api-burst=400
start scheduler kube-scheduler --kubeconfig=scheduler.conf --leader-elect=false --secure-port=0
start kubelet kubelet --config=kubelet.yaml --kubeconfig=kubelet.conf --node-ip=$NODE
await kubectl get node node
start proxy kube-proxy --config=proxy.yaml

# A cluster that lacks a part, such as the enforcer, must not go on to give verdicts.
wait -n "${!parts[@]}" || true
stop "a part of the cluster ended"
