# Insecure on purpose: it runs as root on a writable file system, with a token, a password in plain text, no limits, no
# probes and no network policy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  shop.py: |
    import json
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    PAGES = {"/": {"shop": "open", "products": ["kettle", "teapot", "cup"]}, "/healthz": {"ok": True}}


    class Shop(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = json.dumps(PAGES.get(self.path, {"error": "not found"})).encode()
            self.send_response(200 if self.path in PAGES else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


    ThreadingHTTPServer(("", 8080), Shop).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {app: shop}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: python:3.11-slim-bookworm
          command: [python3, -u, /app/shop.py]
          env:
            - {name: DB_PASSWORD, value: not-a-real-password}
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: shop}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: http}
