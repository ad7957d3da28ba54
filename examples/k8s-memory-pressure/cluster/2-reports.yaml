apiVersion: v1
kind: ConfigMap
metadata: {name: reports-code}
immutable: true
data:
  main.py: |
    import resource
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    SALES = b"x" * (32 << 20)
    print(f"loaded the sales; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")

    def answer(path):
        return 200, "the report is ready"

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
metadata: {name: reports}
spec:
  replicas: 0
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: reports
          image: ${IMAGE}
          command: [/usr/local/bin/python3, -Iu, /app/main.py]
          resources: {requests: {memory: 256Mi}, limits: {memory: 256Mi}}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: code, mountPath: /app}]
      volumes: [{name: code, configMap: {name: reports-code}}]
---
apiVersion: v1
kind: Service
metadata: {name: reports}
spec:
  selector: {app: reports}
  ports: [{port: 80, targetPort: 8080}]
