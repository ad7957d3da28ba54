#!/bin/bash
# Policies add up, so a second one can open name lookups alone.
set -euo pipefail
kubectl apply -f - <<'END'
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shop-lookups}
spec:
  podSelector: {matchLabels: {app: shop}}
  policyTypes: [Egress]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}]
END
