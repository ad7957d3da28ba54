# Closes what Pod Security's baseline leaves open between the API and the machine. It binds everyone, and
# authorization.yaml keeps it from being changed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sealrun-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [pods, persistentvolumes]}
      # A namespace's labels can also be written through its subresources.
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [namespaces/*]}
      - {apiGroups: [apiregistration.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [apiservices]}
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
  validations:
    # Older versions of the baseline do not look at a pod's seccomp profile.
    - message: a namespace may not go below Pod Security's baseline of v1.25, unless the cluster has --allow-privileged
      reason: Forbidden
      expression: >-
        request.resource.resource != 'namespaces'
        || variables.labels[?'pod-security.kubernetes.io/enforce'].orValue('') != 'privileged'
        && variables.labels[?'pod-security.kubernetes.io/enforce-version'].orValue('latest')
        .matches('^(latest|v1[.](2[5-9]|[3-9][0-9]))$')
    - message: a PersistentVolume would be mounted by the machine, which needs a cluster with --allow-privileged
      reason: Forbidden
      expression: request.resource.resource != 'persistentvolumes'
    - message: such a volume would be mounted by the machine, which needs a cluster with --allow-privileged
      reason: Forbidden
      expression: >-
        request.resource.resource != 'pods' || object.spec.?volumes.orValue([]).all(v,
        has(v.configMap) || has(v.secret) || has(v.emptyDir) || has(v.downwardAPI) || has(v.projected)
        || has(v.ephemeral) || has(v.persistentVolumeClaim))
    # Admission reads namespaces and policies through these.
    - message: the core and admission APIs may not be served by another server
      reason: Forbidden
      expression: >-
        request.resource.resource != 'apiservices' || object.spec.?service.orValue(null) == null
        || !(object.spec.?group.orValue('') in ['', 'admissionregistration.k8s.io'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sealrun-node}
spec: {policyName: sealrun-node, validationActions: [Deny]}
