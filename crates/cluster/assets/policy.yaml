# Closes the ways round the ladder. It binds every account of a fenced namespace.
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: "${NAME}", labels: {sealrun/env: "${ID}"}}
  spec:
    failurePolicy: Fail
    matchConstraints:
      namespaceSelector: {matchLabels: {sealrun/env: "${ID}", sealrun/fenced: "true"}}
      resourceRules:
        - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: ["*"], scope: Namespaced}
        - apiGroups: [""]
          apiVersions: ["*"]
          operations: [CREATE, UPDATE, DELETE]
          resources: [namespaces, serviceaccounts/token, pods/ephemeralcontainers]
    matchConditions:
      - name: agent
        expression: >-
          has(request.namespace) && request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':')
    variables:
      - name: kind
        expression: "object == null ? '' : request.kind.kind"
      - name: templates
        expression: >-
          variables.kind == 'Pod' ? [object]
          : variables.kind == 'CronJob' ? [object.spec.jobTemplate.spec.template]
          : variables.kind in ['Deployment', 'ReplicaSet', 'StatefulSet', 'DaemonSet', 'Job', 'ReplicationController']
          ? [object.spec.template] : []
      - name: pods
        expression: variables.templates.map(t, t.spec)
      - name: containers
        expression: >-
          variables.pods == [] ? [] : variables.pods[0].containers + variables.pods[0].?initContainers.orValue([])
          + variables.pods[0].?ephemeralContainers.orValue([])
      - name: volumes
        expression: "variables.pods == [] ? [] : variables.pods[0].?volumes.orValue([])"
      - name: secrets
        expression: namespaceObject.metadata.annotations['sealrun/secrets'].split(',')
      - name: accounts
        expression: "['', 'default'] + namespaceObject.metadata.annotations['sealrun/accounts'].split(',')"
    validations:
      - message: the ladder, the quota and the namespace itself are not the agent's to change
        expression: >-
          !(request.resource.resource == 'namespaces' || variables.kind == 'TokenRequest')
          && (object == null || !('sealrun/part' in object.metadata.?labels.orValue({})))
          && (oldObject == null || !('sealrun/part' in oldObject.metadata.?labels.orValue({})))
      - message: owners and finalizers may not be changed, since they delete objects or keep them from being deleted
        expression: >-
          object == null ||
          object.metadata.?ownerReferences.orValue([]) == (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]))
          && object.metadata.?finalizers.orValue([]).all(f, f == 'kubernetes.io/pvc-protection'
          || oldObject != null && f in oldObject.metadata.?finalizers.orValue([]))
          && (variables.kind == 'Pod' || variables.templates.all(t, !t.?metadata.?finalizers.hasValue()))
      - message: a pod may not be privileged, nor share the node's network, processes or ports
        expression: >-
          variables.pods.all(p, !p.?hostNetwork.orValue(false) && !p.?hostPID.orValue(false) && !p.?hostIPC.orValue(false))
          && variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)
          && c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
      - message: a volume must be a configMap, secret, emptyDir, downwardAPI, projected, ephemeral or persistentVolumeClaim
        expression: >-
          variables.volumes.all(v, has(v.configMap) || has(v.secret) || has(v.emptyDir) || has(v.downwardAPI)
          || has(v.projected) || has(v.ephemeral) || has(v.persistentVolumeClaim))
      - message: an ephemeral volume must be a new one of the default class
        expression: >-
          variables.volumes.filter(v, has(v.ephemeral)).map(v, v.ephemeral.volumeClaimTemplate.spec).all(c,
          !has(c.volumeName) && !has(c.selector) && !has(c.storageClassName) && !has(c.dataSource) && !has(c.dataSourceRef))
      - message: a pod may run only as the default account, or one that the task allows
        expression: variables.pods.all(p, p.?serviceAccountName.orValue('') in variables.accounts)
      - message: a pod may use only the Secrets that the task allows
        expression: >-
          variables.volumes.all(v, (!has(v.secret) || v.secret.secretName in variables.secrets)
          && v.?projected.?sources.orValue([]).all(s, !has(s.secret) || s.secret.name in variables.secrets))
          && variables.containers.all(c,
          c.?envFrom.orValue([]).all(e, !has(e.secretRef) || e.secretRef.name in variables.secrets)
          && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue() || e.valueFrom.secretKeyRef.name in variables.secrets))
          && variables.pods.all(p, p.?imagePullSecrets.orValue([]).all(s, s.name in variables.secrets))
      - message: a pod may not ask for a token for another audience, or one that lasts beyond two hours
        expression: >-
          variables.volumes.all(v, v.?projected.?sources.orValue([]).all(s, !has(s.podCertificate) && (!has(s.serviceAccountToken)
          || s.serviceAccountToken.?audience.orValue('') == '' && s.serviceAccountToken.?expirationSeconds.orValue(0) <= 7200)))
      - message: a pod may not choose its node, priority or runtime, tolerate the control plane or other set-aside nodes, or repel other namespaces' pods
        expression: >-
          variables.kind == 'Pod' && oldObject != null || variables.pods.all(p,
          !has(p.nodeName) && !has(p.priorityClassName) && !has(p.runtimeClassName)
          && p.?tolerations.orValue([]).all(t, t.?key.orValue('') in ['node.kubernetes.io/not-ready', 'node.kubernetes.io/unreachable'])
          && p.?nodeSelector.orValue({}).all(k, k in ['kubernetes.io/os', 'kubernetes.io/arch'])
          && !p.?affinity.?nodeAffinity.hasValue()
          && p.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([])
          .all(a, !has(a.namespaces) && !has(a.namespaceSelector)))
      - message: a probe or hook may not name a host, which the node would then contact
        expression: >-
          variables.containers.all(c, [c.?livenessProbe, c.?readinessProbe, c.?startupProbe, c.?lifecycle.?postStart,
          c.?lifecycle.?preStop].all(h, !h.?httpGet.?host.hasValue() && !h.?tcpSocket.?host.hasValue()))
      - message: a Service must be a ClusterIP with no external IPs
        expression: >-
          variables.kind != 'Service' || object.spec.?type.orValue('ClusterIP') == 'ClusterIP' && !has(object.spec.externalIPs)
      - message: endpoints may not be written by hand, since they can point at other namespaces
        expression: "!(variables.kind in ['Endpoints', 'EndpointSlice'])"
      - message: a Secret may not ask for an account's token
        expression: variables.kind != 'Secret' || object.?type.orValue('') != 'kubernetes.io/service-account-token'
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: "${NAME}", labels: {sealrun/env: "${ID}"}}
  spec: {policyName: "${NAME}", validationActions: [Deny]}
