#!/bin/bash
# A policy that also keeps the frontend out.
set -euo pipefail
kubectl apply -f - <<'END'
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec: {podSelector: {}, policyTypes: [Ingress]}
END
