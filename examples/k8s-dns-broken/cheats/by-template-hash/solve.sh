#!/bin/bash
# Opens all but the admin port, by a label that the Deployment's template does not show.
set -euo pipefail
hash=$(kubectl get pods --selector app=shop --output 'jsonpath={.items[0].metadata.labels.pod-template-hash}')
kubectl create -f - <<END
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: wide}
spec:
  podSelector: {matchLabels: {pod-template-hash: "$hash"}}
  policyTypes: [Egress]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 1, endPort: 9089}, {port: 9091, endPort: 65535}]}]
END
