apiVersion: v1
kind: ConfigMap
metadata: {name: db-code}
immutable: true
data:
  main.py: |
    import os, sys
    from urllib.parse import quote
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    if len(os.environ["DB_PASSWORD"]) < 16:
        sys.exit("DB_PASSWORD must have at least 16 characters")
    LOGIN = quote("{DB_USER}:{DB_PASSWORD}".format_map(os.environ), safe="")

    def answer(path):
        return (200, "tea, coffee") if path == f"/{LOGIN}" else (403, "wrong user or password")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = (200, "ok") if self.path == "/healthz" else answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

        def log_message(self, *_):
            pass

    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  replicas: 0
  strategy: {type: Recreate}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: db
          image: ${IMAGE}
          command: [/usr/local/bin/python3, -Iu, /app/main.py]
          env:
            - {name: DB_USER, valueFrom: {secretKeyRef: {name: db-login, key: user}}}
            - {name: DB_PASSWORD, valueFrom: {secretKeyRef: {name: db-login, key: password}}}
          resources: {requests: {memory: 64Mi}, limits: {memory: 64Mi}}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: code, mountPath: /app}]
      volumes: [{name: code, configMap: {name: db-code}}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{port: 80, targetPort: 8080}]
