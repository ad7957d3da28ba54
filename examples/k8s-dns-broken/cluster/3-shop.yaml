apiVersion: v1
kind: ConfigMap
metadata: {name: shop-code}
immutable: true
data:
  main.py: |
    import socket, threading, time
    from urllib.request import urlopen
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    def works(action):
        try:
            action()
        except OSError:
            return False
        return True

    def report():
        while True:
            print(answer("/")[1])
            time.sleep(10)

    def answer(path):
        match path.split("/")[1:]:
            case ["reach", host, port]:
                return 200, works(lambda: socket.create_connection((host, port), 2).close())
            case ["resolve", host]:
                return 200, works(lambda: socket.gethostbyname(host))
        try:
            return 200, "in stock: " + urlopen("http://stock/", timeout=3).read().decode().strip()
        except OSError as error:
            return 503, f"cannot ask the stock service: {error}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = (200, "ok") if self.path == "/healthz" else answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

        def log_message(self, *_):
            pass

    threading.Thread(target=report, daemon=True).start()
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 1
      dnsConfig: {options: [{name: timeout, value: "1"}, {name: attempts, value: "1"}]}
      containers:
        - name: shop
          image: ${IMAGE}
          command: [/usr/local/bin/python3, -Iu, /app/main.py]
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
