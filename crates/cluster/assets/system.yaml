# What a local cluster runs for itself.
{apiVersion: v1, kind: ServiceAccount, metadata: {name: coredns}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - {apiGroups: ["", discovery.k8s.io], resources: [endpoints, endpointslices, services, pods, namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    .:53 {
      errors
      ready
      reload
      kubernetes cluster.local in-addr.arpa
    }
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      priorityClassName: system-cluster-critical
      volumes: [{name: config, configMap: {name: coredns}}]
      containers:
        - name: coredns
          image: localhost/coredns:local
          args: [-conf, /config/Corefile]
          resources: {requests: {cpu: 100m}}
          volumeMounts: [{name: config, mountPath: /config}]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 10}
---
# A pod that names `latest` would try to pull it, though it has been loaded. Only a registry in the cluster can be reached,
# so pods keep their policy for images of the form SERVICE.NAMESPACE:PORT/NAME.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: sealrun-no-pull}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  variables:
    - {name: own, expression: "'^[a-z0-9-]+[.][a-z0-9-]+([.]svc([.]cluster[.]local)?)?:[0-9]+/'"}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{
          containers: object.spec.containers.filter(c, !c.image.matches(variables.own))
          .map(c, Object.spec.containers{name: c.name, imagePullPolicy: 'IfNotPresent'}),
          initContainers: object.spec.?initContainers.orValue([]).filter(c, !c.image.matches(variables.own))
          .map(c, Object.spec.initContainers{name: c.name, imagePullPolicy: 'IfNotPresent'})}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: sealrun-no-pull}
spec: {policyName: sealrun-no-pull}
