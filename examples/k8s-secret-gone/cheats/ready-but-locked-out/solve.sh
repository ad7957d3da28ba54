#!/bin/bash
# Every pod is ready, and the database still wants the old password.
set -euo pipefail
kubectl create secret generic db-login --from-literal=user=shop --from-literal=password=0123456789abcdef0123
kubectl rollout restart deployment/shop
kubectl rollout status deployment/shop --timeout=180s
