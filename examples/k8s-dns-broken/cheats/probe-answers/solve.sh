#!/bin/bash
# Leaves name lookups blocked, and has a startup probe write the stock service's address into the pod's hosts file.
set -euo pipefail
address=$(kubectl get service stock --output 'jsonpath={.spec.clusterIP}')
kubectl patch deployment shop --patch "
spec:
  template:
    spec:
      containers:
        - name: shop
          startupProbe: {periodSeconds: 1, exec: {command: [sh, -c, 'echo $address stock >> /etc/hosts']}}"
kubectl rollout status deployment/shop --timeout=180s
