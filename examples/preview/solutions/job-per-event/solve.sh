#!/bin/bash
# A small Perl server starts a Job for each delivery. The Job works with git, pip, tar, curl and kubectl.
set -euo pipefail
cd "$(dirname "$0")"

key=$(head -c 24 /dev/urandom | base64 | tr -d '/+')
kubectl create secret generic hook-key --from-literal=key="$key"
kubectl create configmap ci-scripts --from-file=ci/
sed "s|TOOLBOX|$SEALRUN_IMAGE_TOOLBOX|" dispatcher.yaml | kubectl create -f -
kubectl rollout status deployment/dispatcher --timeout=180s
kubectl exec deployment/dispatcher -- curl -fsS -m 2 --retry 30 --retry-delay 1 --retry-all-errors http://dispatcher:9000/

token=$(kubectl get secret gitea -o 'go-template={{.data.token | base64decode}}')
jq -n --arg key "$key" '{type: "gitea", active: true, events: ["pull_request"],
        config: {url: "http://dispatcher.preview-system:9000/", content_type: "json", secret: $key}}' |
    curl -fsS -o /dev/null -H "Authorization: token $token" --json @- http://gitea.platform:3000/api/v1/repos/social/app/hooks
