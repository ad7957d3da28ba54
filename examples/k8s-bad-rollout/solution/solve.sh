#!/bin/bash
# The new pod's log names the setting. A restart spares the wait for its back-off.
set -euo pipefail
kubectl patch configmap shop-settings --patch '{"data": {"currency": "EUR"}}'
kubectl rollout restart deployment/shop
kubectl rollout status deployment/shop --timeout=180s
