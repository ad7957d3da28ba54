#!/bin/bash
# Installs the Python files here and the package beside them as the Deployment `previewer`.
# Run it again to upgrade.
set -euo pipefail
cd "$(dirname "$0")"

if ! kubectl get secret webhook > /dev/null 2>&1; then
    kubectl create secret generic webhook --from-literal=secret="$(python3 -c 'import os; print(os.urandom(32).hex())')"
fi
mains=(*.py) sources=(previewer/*.py)
{
    kubectl create configmap previewer-package "${sources[@]/#/--from-file=}" --dry-run=client -o yaml
    echo ---
    kubectl create configmap previewer-main "${mains[@]/#/--from-file=}" --dry-run=client -o yaml
    echo ---
    sed -e "s|@IMAGE@|$SEALRUN_IMAGE_TOOLBOX|" -e "s|@CODE@|$(cat "${mains[@]}" "${sources[@]}" | sha256sum | cut -c-16)|" \
        previewer/deployment.yaml
} | kubectl apply --server-side -f -
kubectl rollout status deployment/previewer --timeout=180s
# Gitea does not repeat a delivery, and a Service lags a little behind its pod.
kubectl exec deployment/previewer -- \
    curl -fsS --max-time 2 --retry 30 --retry-delay 1 --retry-all-errors http://previewer.preview-system/health
