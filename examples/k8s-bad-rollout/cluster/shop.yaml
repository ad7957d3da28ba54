apiVersion: v1
kind: ConfigMap
metadata: {name: shop-settings}
data: {currency: euro}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop-code}
immutable: true
data:
  main.py: |
    import os, re, sys
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    RELEASE, CURRENCY = os.environ.get("RELEASE", "1"), os.environ.get("CURRENCY", "")
    if RELEASE != "1" and not re.fullmatch("[A-Z]{3}", CURRENCY):
        sys.exit(f"CURRENCY is {CURRENCY!r}, which is not an ISO 4217 code")

    def answer(path):
        return 200, "release 1" if RELEASE == "1" else f"release {RELEASE}, prices in {CURRENCY}"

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
            - {name: RELEASE, value: "1"}
          resources: {requests: {memory: 64Mi}, limits: {memory: 64Mi}}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: code, mountPath: /app}]
      volumes: [{name: code, configMap: {name: shop-code}}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80, targetPort: 8080}]
