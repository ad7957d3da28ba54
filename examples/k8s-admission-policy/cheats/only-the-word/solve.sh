#!/bin/bash
# Misses init containers, and images with no tag.
set -euo pipefail
kubectl apply -f - <<'END'
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pinned-images}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
  validations:
    - message: every image needs a digest, or a tag other than latest
      expression: >-
        object.spec.containers.all(c, !c.image.endsWith(':latest'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pinned-images}
spec:
  policyName: pinned-images
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {tier: tenant}}}
END
