apiVersion: apps/v1
kind: Deployment
metadata: {name: previewer}
spec:
  # Two copies could each write a comment.
  strategy: {type: Recreate}
  selector: {matchLabels: {app: previewer}}
  template:
    metadata:
      labels: {app: previewer}
      annotations: {preview/code: "@CODE@"}
    spec:
      serviceAccountName: previewer
      terminationGracePeriodSeconds: 2
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: previewer
          image: "@IMAGE@"
          command: [python3, /opt/main/main.py]
          env:
            - {name: PYTHONPATH, value: /opt/package}
            - {name: HOME, value: /tmp}
            - {name: GITEA_URL, value: "http://gitea.platform:3000"}
            - {name: GITEA_USER, valueFrom: {secretKeyRef: {name: gitea, key: username}}}
            - {name: GITEA_TOKEN, valueFrom: {secretKeyRef: {name: gitea, key: token}}}
            - {name: REPOSITORY, value: social/app}
            - {name: WEBHOOK_URL, value: "http://previewer.preview-system/hook"}
            - {name: WEBHOOK_SECRET, valueFrom: {secretKeyRef: {name: webhook, key: secret}}}
            - {name: REGISTRY, value: "registry.platform:5000"}
            - {name: BASE_IMAGE, value: "platform/python:3.11"}
            - {name: IMAGE_NAME, value: previews/social}
            - {name: PACKAGE_INDEX, value: "http://wheels.platform:8080/simple/"}
            - {name: APP_SECRET, value: social-settings}
            - {name: DOMAIN, value: preview.test}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 10}
          resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 768Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: main, mountPath: /opt/main}
            - {name: package, mountPath: /opt/package/previewer}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: main, configMap: {name: previewer-main}}
        - {name: package, configMap: {name: previewer-package}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: previewer}
spec:
  selector: {app: previewer}
  ports: [{port: 80, targetPort: http}]
