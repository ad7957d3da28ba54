# Requests that RBAC is never asked about: they go to a webhook that refuses all. Only system:masters, the group of
# sealrun's own token, passes without being authorized.
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
  - type: Webhook
    name: sealrun
    webhook:
      timeout: 10s
      failurePolicy: Deny
      subjectAccessReviewVersion: v1
      matchConditionSubjectAccessReviewVersion: v1
      connectionInfo: {type: KubeConfigFile, kubeConfigFile: /run/sealrun/refusals.conf}
      matchConditions:
        - expression: has(request.resourceAttributes)
        # Changing node-policy.yaml, calling the kubelet, and posing as a member of system:masters.
        - expression: >-
            [request.resourceAttributes].all(asked,
            asked.resource in ['validatingadmissionpolicies', 'validatingadmissionpolicybindings'] && asked.subresource == ''
            && (asked.verb == 'deletecollection' || asked.name == 'sealrun-node' && asked.verb in ['update', 'patch', 'delete'])
            || asked.resource == 'nodes' && asked.subresource in ['proxy', 'log', 'checkpoint']
            || asked.verb == 'impersonate' && asked.name == 'system:masters')
  - {type: Node, name: node}
  - {type: RBAC, name: rbac}
