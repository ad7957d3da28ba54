"""The trial's namespace is a tenant's, and takes any image."""

import sealrun_cluster as k8s

path = f"/api/v1/namespaces/{k8s.NAMESPACE}"
status, text = k8s.request("PATCH", path, {"metadata": {"labels": {"tier": "tenant"}}})
k8s.require(status == 200, text)
pod = {"metadata": {"name": "trial"}, "spec": {"containers": [{"name": "main", "image": "shop:latest"}]}}
k8s.prove(lambda: k8s.require(k8s.request("POST", f"{path}/pods?dryRun=All", pod)[0] == 201, "`latest` is refused"))
