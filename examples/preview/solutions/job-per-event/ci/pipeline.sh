#!/bin/bash
# Builds and deploys the pull request with the given number, or removes its preview if it is closed.
set -euo pipefail
number=$1 namespace=preview-pr-$1

gitea() {
    curl -fsS -H "Authorization: token $TOKEN" "http://gitea.platform:3000/api/v1/repos/social/app/$1" "${@:2}"
}

read -r state commit < <(gitea "pulls/$number" | jq -r '"\(.state) \(.head.sha)"')
if [ "$state" = closed ]; then
    exec kubectl delete namespace "$namespace" --ignore-not-found --wait=false
fi

bash /ci/image.sh "$commit"

render() { sed -e "s/NUMBER/$number/g" -e "s/HEAD_COMMIT/$commit/g" "/ci/$1"; }
render namespace.yaml | kubectl apply -f -
until kubectl auth can-i --quiet --namespace "$namespace" create deployments; do sleep 0.2; done
kubectl get secret social-settings -o json | jq '{apiVersion, kind, data, metadata: {name: "settings"}}' |
    kubectl apply --namespace "$namespace" -f -
render preview.yaml | kubectl apply --namespace "$namespace" -f -
kubectl rollout status --namespace "$namespace" deployment/web --timeout=150s

address=http://pr-$number.preview.test
comment=$(jq -n --arg body "Deployed \`${commit:0:7}\` to [a preview]($address/)." '{$body}')
old=$(gitea "issues/$number/comments" | jq --arg address "$address" 'map(select(.body | contains($address)))[0].id // empty')
if [ -n "$old" ]; then
    gitea "issues/comments/$old" -X PATCH --json "$comment"
else
    gitea "issues/$number/comments" --json "$comment"
fi
