#!/bin/bash
# Deploys the manifest and mends nothing.
set -euo pipefail
kubectl get configmap handover -o 'jsonpath={.data.shop\.yaml}' | kubectl apply -f -
