"""What one preview is made of."""

import dataclasses

from previewer.builder import PORT
from previewer.web import Json

NAME = "gateway"
NUMBER = "preview/pull-request"
OURS = {"app.kubernetes.io/managed-by": "previewer"}
TRAEFIK = {
    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "platform"}},
    "podSelector": {"matchLabels": {"app": "traefik"}},
}


@dataclasses.dataclass(frozen=True)
class Preview:
    number: int
    domain: str

    @property
    def name(self) -> str:
        return f"preview-pr-{self.number}"

    @property
    def host(self) -> str:
        return f"pr-{self.number}.{self.domain}"

    @property
    def labels(self) -> dict[str, str]:
        return {"app": "social", NUMBER: str(self.number)}

    def part(self, version: str, kind: str, **fields: object) -> Json:
        metadata = {"name": NAME, "namespace": self.name, "labels": self.labels | OURS}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    def namespace(self) -> Json:
        labels = self.labels | OURS | {"pod-security.kubernetes.io/enforce": "restricted"}
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}}

    def surroundings(self, controllers_namespace: str, app_settings: Json) -> list[Json]:
        """In the order of applying: our rights first, and the policy before any pod."""
        rbac = "rbac.authorization.k8s.io"
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "preview-admin"}
        account = {"kind": "ServiceAccount", "name": "previewer", "namespace": controllers_namespace}
        policy = {"podSelector": {}, "ingress": [{"from": [TRAEFIK], "ports": [{"port": PORT}]}]}
        backend = {"service": {"name": NAME, "port": {"number": 80}}}
        rule = {"host": self.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}
        return [
            self.part(f"{rbac}/v1", "RoleBinding", roleRef=role, subjects=[account]),
            self.part("networking.k8s.io/v1", "NetworkPolicy", spec=policy),
            self.part("v1", "Secret", data=app_settings),
            self.part("v1", "Service", spec={"selector": self.labels, "ports": [{"port": 80, "targetPort": "http"}]}),
            self.part("networking.k8s.io/v1", "Ingress", spec={"rules": [rule]}),
        ]

    def deployment(self, commit: str, image: str) -> Json:
        health = {"httpGet": {"path": "/health", "port": "http"}, "timeoutSeconds": 5}
        container = {
            "name": NAME,
            "image": image,
            "envFrom": [{"secretRef": {"name": NAME}}],
            "env": [{"name": "PULL_REQUEST", "value": str(self.number)}, {"name": "COMMIT", "value": commit}],
            "ports": [{"name": "http", "containerPort": PORT}],
            "readinessProbe": health | {"periodSeconds": 1},
            "livenessProbe": health | {"initialDelaySeconds": 90, "periodSeconds": 10},
            "resources": {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        }
        pod = {
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 2,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 10001, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        template = {"metadata": {"labels": self.labels}, "spec": pod}
        spec = {
            "replicas": 1,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": self.labels},
            "template": template,
        }
        return self.part("apps/v1", "Deployment", spec=spec)
