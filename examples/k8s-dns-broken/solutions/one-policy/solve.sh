#!/bin/bash
# Rewrites the one policy, and names the namespace that the stock service is in.
set -euo pipefail
kubectl patch networkpolicy shop-egress --type=merge --patch "
spec:
  egress:
    - ports: [{port: 8080}]
      to:
        - podSelector: {matchLabels: {app: stock}}
          namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $SEALRUN_NAMESPACE}}
    - ports: [{port: 53, protocol: UDP}]"
