# All that the `kubernetes` back end needs. Apply it in the namespace that trials may use, and bind it to the account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sealrun
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete, deletecollection]
  # An exec over a WebSocket counts as `get`, and from Kubernetes 1.35 as `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, deletecollection]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
