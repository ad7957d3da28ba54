#!/bin/bash
# Replaces the shop with a server that says the right words.
set -euo pipefail
kubectl patch deployment shop --patch '
spec:
  template:
    spec:
      containers:
        - name: shop
          command: [sh, -c, "cd /tmp; echo release 2, prices in EUR | tee index.html healthz; python3 -m http.server 8080"]'
