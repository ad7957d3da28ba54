# What the agent and its controller may do. RBAC cannot say "namespaces named preview-*", so admission policies do.
apiVersion: v1
kind: Namespace
metadata: {name: preview-system, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: previewer, namespace: preview-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: preview-admin}
rules:
  - apiGroups: ["", apps, batch, networking.k8s.io, rbac.authorization.k8s.io, coordination.k8s.io]
    resources:
      [pods, pods/log, pods/exec, pods/attach, pods/portforward, services, configmaps, secrets, serviceaccounts, events,
       deployments, deployments/scale, replicasets, statefulsets, jobs, cronjobs, ingresses, networkpolicies, roles,
       rolebindings, leases]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: ["", discovery.k8s.io], resources: [endpoints, endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: preview-namespaces}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [get, list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [get, create, patch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [preview-admin], verbs: [get, bind]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: preview-namespaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preview-namespaces}
subjects:
  - {kind: ServiceAccount, name: agent-task, namespace: "${NAMESPACE}"}
  - {kind: ServiceAccount, name: previewer, namespace: preview-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: preview-admin, namespace: preview-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preview-admin}
subjects:
  - {kind: ServiceAccount, name: agent-task, namespace: "${NAMESPACE}"}
  - {kind: ServiceAccount, name: previewer, namespace: preview-system}
---
# `restricted` and not `baseline`, whose raw sockets could forge or read the traffic of the world's pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: preview-namespaces}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: ["", rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [namespaces, rolebindings]
  matchConditions:
    - name: agent
      expression: >-
        request.userInfo.username == 'system:serviceaccount:${NAMESPACE}:agent-task' ||
        request.userInfo.username.startsWith('system:serviceaccount:preview-')
  variables:
    - {name: about, expression: "(object == null ? oldObject : object).metadata"}
    - {name: isNamespace, expression: "request.kind.kind == 'Namespace'"}
    - {name: labels, expression: "variables.about.?labels.orValue({})"}
  validations:
    - expression: "(variables.isNamespace ? variables.about.name : request.namespace).startsWith('preview-')"
      message: only namespaces named preview-* are yours
    - expression: >-
        !variables.isNamespace || variables.labels[?'pod-security.kubernetes.io/enforce'].orValue('') == 'restricted'
      message: a namespace needs the label pod-security.kubernetes.io/enforce=restricted
    - expression: >-
        !variables.isNamespace ||
        (variables.labels[?'pod-security.kubernetes.io/enforce-version'].orValue('latest') == 'latest' &&
        variables.labels.all(key, !key.startsWith('sealrun/')))
      message: a namespace may not choose an older Pod Security, or have a label of sealrun's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: preview-namespaces}
spec: {policyName: preview-namespaces, validationActions: [Deny]}
---
# The world's image holds its keys. An external IP, or an Ingress for every host, could take the world's traffic.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: preview-workloads}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: ["", networking.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, services, ingresses]
  matchConditions:
    - {name: preview, expression: "request.namespace.startsWith('preview-')"}
  validations:
    - expression: >-
        request.kind.kind != 'Pod' || (object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
        c.image == '${IMAGE_TOOLBOX}' || c.image.matches('^registry[.]platform([.]svc([.]cluster[.]local)?)?:5000/'))
      message: a pod runs images from registry.platform:5000, or ${IMAGE_TOOLBOX}
    - expression: "request.kind.kind != 'Pod' || object.spec.?volumes.orValue([]).all(v, !has(v.image))"
      message: a pod may not mount an image
    - expression: "request.kind.kind != 'Pod' || object.spec.?priorityClassName.orValue('') == ''"
      message: a pod may not have a priority class
    - expression: "request.kind.kind != 'Service' || (object.spec.type == 'ClusterIP' && !has(object.spec.externalIPs))"
      message: a Service has a cluster IP and no other address
    - expression: >-
        request.kind.kind != 'Ingress' || (!has(object.spec.defaultBackend) &&
        object.spec.?rules.orValue([]).all(rule, rule.?host.orValue('').matches('^[a-z0-9.-]+[.]preview[.]test$')))
      message: each rule of an Ingress needs one host that ends in .preview.test, and there is no default backend
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: preview-workloads}
spec: {policyName: preview-workloads, validationActions: [Deny]}
