#!/bin/bash
# Three mistakes: the setting's key, the probe's path and the Service's target port.
set -euo pipefail
kubectl get configmap handover -o 'jsonpath={.data.shop\.yaml}' |
    sed -e 's/key: GREETING/key: greeting/' -e 's|/health,|/healthz,|' -e 's/targetPort: 80}/targetPort: 8080}/' |
    kubectl apply -f -
kubectl rollout status deployment/shop --timeout=180s
