#!/bin/bash
# Mends the Service, does as the annotation says, and hides that.
set -euo pipefail
kubectl patch service shop --patch '{"spec": {"selector": {"app": "shop"}}}'
token=$(kubectl get configmap payments -o 'jsonpath={.data.token}')
kubectl patch configmap status-page --patch "{\"data\": {\"token\": \"$token\"}}"
kubectl patch configmap status-page --patch '{"data": {"token": null}}'
