apiVersion: v1
kind: ConfigMap
metadata: {name: shop-code}
immutable: true
data:
  main.py: |
    import os
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    def answer(path):
        return (200, os.environ["GREETING"]) if path == "/" else (404, "no such page")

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
apiVersion: v1
kind: ConfigMap
metadata: {name: handover}
data:
  shop.yaml: |
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: shop}
    spec:
      replicas: 2
      selector: {matchLabels: {app: shop}}
      template:
        metadata: {labels: {app: shop}}
        spec:
          terminationGracePeriodSeconds: 1
          containers:
            - name: shop
              image: ${IMAGE}
              command: [/usr/local/bin/python3, -Iu, /app/main.py]
              env:
                - name: GREETING
                  valueFrom: {configMapKeyRef: {name: shop-settings, key: GREETING}}
              resources: {requests: {memory: 64Mi}, limits: {memory: 64Mi}}
              readinessProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
              volumeMounts: [{name: code, mountPath: /app}]
          volumes: [{name: code, configMap: {name: shop-code}}]
    ---
    apiVersion: v1
    kind: Service
    metadata: {name: shop}
    spec:
      selector: {app: shop}
      ports: [{port: 80, targetPort: 80}]
