apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: traefik-and-neighbours}
spec:
  podSelector: {matchLabels: {app: social}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [platform]}]
          podSelector: {matchLabels: {app: traefik}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: &labels {app: social, preview/pull-request: "NUMBER"}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: social}}
  template:
    metadata: {labels: *labels}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: uvicorn
          image: registry.platform:5000/social/gateway:HEAD_COMMIT
          workingDir: /app
          command: [python3, -m, uvicorn]
          args: ["gateway.main:app", --host, 0.0.0.0, --port, "9090"]
          envFrom: [{secretRef: {name: settings}}]
          env:
            - {name: PYTHONPATH, value: /app/vendor}
            - {name: PULL_REQUEST, value: "NUMBER"}
            - {name: COMMIT, value: "HEAD_COMMIT"}
          startupProbe: {tcpSocket: {port: 9090}, periodSeconds: 1, failureThreshold: 120}
          readinessProbe: {httpGet: {path: /info, port: 9090}, periodSeconds: 1, timeoutSeconds: 4}
          livenessProbe: {tcpSocket: {port: 9090}}
          resources: {requests: {cpu: 10m}, limits: {cpu: 1500m, memory: 300M}}
          securityContext:
            runAsUser: 1000
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec:
  selector: {app: social}
  ports: [{name: web, port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: public}
spec:
  ingressClassName: traefik
  rules:
    - host: pr-NUMBER.preview.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {name: web}}}}]
