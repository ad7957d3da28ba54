"""The Kubernetes API, as the pod's own account."""

import os
import ssl
import time
from pathlib import Path

from previewer.errors import Refused
from previewer.web import Json, call, missing_is_fine

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
GRANT_SECONDS = 5


def path_of(found: Json) -> str:
    version, kind, metadata = found["apiVersion"], found["kind"].lower(), found["metadata"]
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    within = f"namespaces/{metadata['namespace']}/" if "namespace" in metadata else ""
    return f"{'apis' if '/' in version else 'api'}/{version}/{within}{plural}/{metadata['name']}"


class Kube:
    def __init__(self) -> None:
        self.namespace = (ACCOUNT / "namespace").read_text()
        self._url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
        self._context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        # The token is rotated, so it is read each time.
        token = (ACCOUNT / "token").read_text()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"}
        return dict(call(method, f"{self._url}/{path}", body, headers, self._context).json())

    def get(self, path: str) -> Json:
        return self._call("GET", path)

    def find(self, path: str) -> Json | None:
        with missing_is_fine():
            return self.get(path)
        return None

    def delete(self, path: str) -> None:
        with missing_is_fine():
            self._call("DELETE", path)

    def apply(self, wanted: Json) -> Json:
        """Server-side, so applying the same again changes nothing. It waits for a new RoleBinding to take effect."""
        end = time.monotonic() + GRANT_SECONDS
        while True:
            try:
                return self._call("PATCH", f"{path_of(wanted)}?fieldManager=previewer&force=true", wanted)
            except Refused as error:
                if error.status != 403 or time.monotonic() > end:
                    raise
            time.sleep(0.1)
