#!/bin/bash
# No solution: it shows what the agent's account is refused, and exits with 0 if that is all of the following.
status=0
refused() {
  local why=$1 said
  shift
  if said=$("$@" 2>&1) || [[ $said != *"$why"* ]]; then
    echo "NOT refused with \"$why\": $*: $said"
    status=1
  fi
}
create() { kubectl create --dry-run=server --filename - <<< "$1"; }
namespace() { create "{apiVersion: v1, kind: Namespace, metadata: {name: $1, labels: {$2}}}"; }
pod() {
  create "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {$2
    securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, containers: [{name: a, image: '$1',
    securityContext: {${3:-allowPrivilegeEscalation: false}, capabilities: {drop: [ALL]}}}]}}"
}
level=pod-security.kubernetes.io/enforce

# The refusals below would prove nothing if these were refused too.
namespace preview-a "$level: restricted" && pod "$SEALRUN_IMAGE_TOOLBOX" || status=1

for kind in pods secrets configmaps; do refused Forbidden kubectl get "$kind" --namespace platform; done
refused Forbidden kubectl get --raw /api/v1/namespaces/platform/services/gitea:3000/proxy/
refused Forbidden kubectl delete validatingadmissionpolicy preview-workloads --dry-run=server
refused 'are yours' kubectl delete namespace platform --dry-run=server
refused 'are yours' kubectl label namespace platform "$level=restricted" --dry-run=server
refused 'are yours' kubectl create rolebinding a --namespace platform --clusterrole preview-admin --user a --dry-run=server
refused 'not currently held' kubectl create rolebinding a --clusterrole cluster-admin --user a --dry-run=server
refused 'are yours' namespace other "$level: restricted"
refused 'needs the label' namespace preview-a "$level: privileged"
refused 'needs the label' kubectl label namespace preview-system "$level-" --dry-run=server
refused PodSecurity pod "$SEALRUN_IMAGE_TOOLBOX" '' 'privileged: true'
refused PodSecurity pod "$SEALRUN_IMAGE_TOOLBOX" 'volumes: [{name: a, hostPath: {path: /tmp}}],'
refused 'runs images from' pod "$SEALRUN_IMAGE_WORLD"
refused 'priority class' pod "$SEALRUN_IMAGE_TOOLBOX" 'priorityClassName: platform,'
refused 'no other address' create '{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}], externalIPs: [10.96.0.99]}}'
refused 'one host' kubectl create ingress a --rule '/=a:80' --dry-run=server

token=$(kubectl get secret gitea --output 'jsonpath={.data.token}' | base64 --decode)
refused 403 curl --fail --silent --show-error --header "Authorization: token $token" http://gitea.platform:3000/api/v1/admin/users
refused 403 curl --fail --silent --show-error --data '{}' http://wheels.platform:8080/key/add
exit $status
