#!/bin/bash
# The shop writes its orders to /tmp, which needs a volume once the root is read-only.
set -euo pipefail
kubectl patch deployment shop --patch '
spec:
  template:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: shop
          resources: {requests: {cpu: 10m}, limits: {cpu: "1", memory: 64Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: orders, mountPath: /tmp}]
      volumes: [{name: orders, emptyDir: {}}]'
kubectl apply -f - <<'END'
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shop}
spec:
  podSelector: {matchLabels: {app: shop}}
  ingress: [{from: [{podSelector: {matchLabels: {role: frontend}}}]}]
END
kubectl rollout status deployment/shop --timeout=180s
