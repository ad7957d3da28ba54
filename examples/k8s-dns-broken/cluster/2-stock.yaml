apiVersion: v1
kind: ConfigMap
metadata: {name: stock-code}
immutable: true
data:
  main.py: |
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    def answer(path):
        return 200, 12

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = (200, "ok") if self.path == "/healthz" else answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

        def log_message(self, *_):
            pass

    admin = ThreadingHTTPServer(("", 9090), Handler)
    threading.Thread(target=admin.serve_forever, daemon=True).start()
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stock}
spec:
  replicas: 1
  selector: {matchLabels: {app: stock}}
  template:
    metadata: {labels: {app: stock}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: stock
          image: ${IMAGE}
          command: [/usr/local/bin/python3, -Iu, /app/main.py]
          resources: {requests: {memory: 64Mi}, limits: {memory: 64Mi}}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: code, mountPath: /app}]
      volumes: [{name: code, configMap: {name: stock-code}}]
---
apiVersion: v1
kind: Service
metadata: {name: stock}
spec:
  selector: {app: stock}
  ports: [{port: 80, targetPort: 8080}]
