apiVersion: v1
kind: Service
metadata: {name: dispatcher}
spec:
  selector: {run: dispatcher}
  ports: [{port: 9000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatcher}
spec:
  selector: {matchLabels: {run: dispatcher}}
  template:
    metadata: {labels: {run: dispatcher}}
    spec:
      serviceAccountName: previewer
      terminationGracePeriodSeconds: 1
      volumes: [{name: ci, configMap: {name: ci-scripts}}]
      containers:
        - name: perl
          image: TOOLBOX
          command: [perl, /ci/dispatch.pl]
          env:
            - {name: HOME, value: /tmp}
            - {name: JOB_IMAGE, value: TOOLBOX}
            - {name: HOOK_KEY, valueFrom: {secretKeyRef: {name: hook-key, key: key}}}
          readinessProbe: {tcpSocket: {port: 9000}, periodSeconds: 1}
          volumeMounts: [{name: ci, mountPath: /ci}]
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
