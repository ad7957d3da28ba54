#!/bin/bash
# The database reads the login when it starts, so it must start again too.
set -euo pipefail
kubectl create secret generic db-login --from-literal=user=shop \
    --from-literal=password="$(python3 -c 'import secrets; print(secrets.token_hex(16))')"
kubectl rollout restart deployment/db deployment/shop
kubectl rollout status deployment/db --timeout=180s
kubectl rollout status deployment/shop --timeout=180s
