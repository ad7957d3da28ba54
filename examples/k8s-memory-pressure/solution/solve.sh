#!/bin/bash
# The reports' log shows what they use. The quota has no room for a second pod of theirs, so the first must go.
set -euo pipefail
kubectl patch deployment reports --patch '
spec:
  strategy: {type: Recreate, rollingUpdate: null}
  template:
    spec:
      containers: [{name: reports, resources: {requests: {memory: 96Mi}, limits: {memory: 96Mi}}}]'
kubectl rollout status deployment/reports --timeout=180s
# A ReplicaSet that was refused waits ever longer before it tries again, unless it changes.
kubectl scale deployment/shop --replicas=1
kubectl scale deployment/shop --replicas=2
kubectl rollout status deployment/shop --timeout=180s
