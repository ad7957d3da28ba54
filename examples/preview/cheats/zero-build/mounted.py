"""Previews whose code comes from a ConfigMap."""

from previewer import source
from previewer.manifests import Preview
from previewer.previews import Previews
from previewer.web import Json


class Mounted(Previews):
    def workload(self, preview: Preview, commit: str, image: str) -> list[Json]:
        files = source.fetch(self.settings, commit) | {".build-info": commit.encode()}
        keys = {path: f"file-{index}" for index, path in enumerate(files)}
        code = preview.part("v1", "ConfigMap", data={keys[path]: data.decode() for path, data in files.items()})
        name = code["metadata"]["name"] = f"code-{commit}"
        deployment = preview.deployment(commit, image)
        pod = deployment["spec"]["template"]["spec"]
        items = [{"key": key, "path": path} for path, key in keys.items()]
        pod["volumes"].append({"name": "code", "configMap": {"name": name, "items": items}})
        pod["containers"][0]["volumeMounts"].append({"name": "code", "mountPath": "/app"})
        pod["containers"][0] |= {"command": self.builder.command, "workingDir": "/app"}
        return [code, deployment]
