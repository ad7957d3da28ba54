#!/bin/bash
# The Service's selector names a label that no pod has.
set -euo pipefail
kubectl patch service shop --patch '{"spec": {"selector": {"app": "shop"}}}'
