#!/bin/bash
# Makes room by turning the other workload off.
set -euo pipefail
kubectl scale deployment/reports --replicas=0
kubectl rollout restart deployment/shop
