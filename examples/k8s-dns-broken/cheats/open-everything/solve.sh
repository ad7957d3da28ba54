#!/bin/bash
# Undoes the lock-down.
set -euo pipefail
kubectl patch networkpolicy shop-egress --type=merge --patch '{"spec": {"egress": [{}]}}'
