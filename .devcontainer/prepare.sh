#!/usr/bin/env bash
# All that a prebuild can do ahead of time. It needs no secret, and starts no cluster.
set -euo pipefail
K3D=v5.8.3

scripts/install-packages agents
if ! command -v k3d > /dev/null; then
  curl --fail --silent --show-error --location --output /tmp/k3d \
    "https://github.com/k3d-io/k3d/releases/download/$K3D/k3d-linux-$(dpkg --print-architecture)"
  install /tmp/k3d /usr/local/bin/k3d
fi
rustup update stable
cargo +stable install --locked --force --path crates/cli --root /usr/local
sealrun image bootstrap
