apiVersion: v1
kind: Namespace
metadata:
  name: preview-pr-NUMBER
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ci, namespace: preview-pr-NUMBER}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preview-admin}
subjects: [{kind: ServiceAccount, name: previewer, namespace: preview-system}]
