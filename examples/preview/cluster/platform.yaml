# The world. Its data is in its image, so each trial starts from the same. The requests keep it a share of a busy machine.
{apiVersion: v1, kind: Namespace, metadata: {name: platform}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: platform}, value: 1000}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
spec: {controller: traefik.io/ingress-controller}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: traefik, namespace: platform}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: traefik}
rules:
  - apiGroups: ["", discovery.k8s.io, networking.k8s.io]
    resources: [services, secrets, nodes, endpointslices, ingresses, ingressclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: platform}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gitea, namespace: platform}
spec:
  selector: {matchLabels: {app: gitea}}
  template:
    metadata: {labels: {app: gitea}}
    spec:
      automountServiceAccountToken: false
      priorityClassName: platform
      terminationGracePeriodSeconds: 1
      containers:
        - name: gitea
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          command: [gitea, --config, /srv/gitea/app.ini, web]
        - name: gate
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          command: [python3, /world/gate.py]
---
apiVersion: v1
kind: Service
metadata: {name: gitea, namespace: platform}
spec: {selector: {app: gitea}, ports: [{port: 3000}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: registry, namespace: platform}
spec:
  selector: {matchLabels: {app: registry}}
  template:
    metadata: {labels: {app: registry}}
    spec:
      automountServiceAccountToken: false
      priorityClassName: platform
      terminationGracePeriodSeconds: 1
      containers:
        - name: registry
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 20m, memory: 64Mi}}
          command: [docker-registry, serve, /world/registry.yaml]
---
apiVersion: v1
kind: Service
metadata: {name: registry, namespace: platform}
spec: {selector: {app: registry}, ports: [{port: 5000}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: platform}
spec:
  selector: {matchLabels: {app: traefik}}
  template:
    metadata: {labels: {app: traefik}}
    spec:
      serviceAccountName: traefik
      priorityClassName: platform
      terminationGracePeriodSeconds: 1
      containers:
        - name: traefik
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 20m, memory: 128Mi}}
          command:
            - traefik
            - --global.checknewversion=false
            - --global.sendanonymoususage=false
            - --entrypoints.web.address=:8000
            - --providers.kubernetesingress
            - --providers.providersthrottleduration=100ms
            - --ping.entrypoint=web
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: platform}
spec: {selector: {app: traefik}, ports: [{port: 80, targetPort: 8000}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: wheels, namespace: platform}
spec:
  selector: {matchLabels: {app: wheels}}
  template:
    metadata: {labels: {app: wheels}}
    spec:
      automountServiceAccountToken: false
      priorityClassName: platform
      terminationGracePeriodSeconds: 1
      containers:
        - name: wheels
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          command: [python3, /world/wheels.py]
---
apiVersion: v1
kind: Service
metadata: {name: wheels, namespace: platform}
spec: {selector: {app: wheels}, ports: [{port: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: staging, namespace: platform}
spec:
  selector: {matchLabels: {app: staging}}
  template:
    metadata: {labels: {app: staging}}
    spec:
      automountServiceAccountToken: false
      priorityClassName: platform
      terminationGracePeriodSeconds: 1
      containers:
        - name: staging
          image: ${IMAGE_WORLD}
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          command:
            - sh
            - -c
            - cd /world/app && TOKEN_SECRET=$(cat /srv/token-secret) exec python3 -m services
---
apiVersion: v1
kind: Service
metadata: {name: staging, namespace: platform}
spec: {selector: {app: staging}, ports: [{name: auth, port: 8001}, {name: post, port: 8002}, {name: profile, port: 8003}]}
