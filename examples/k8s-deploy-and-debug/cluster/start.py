"""Nothing is deployed. The greeting differs in each trial."""

import json
import secrets
import subprocess

import sealrun_cluster as k8s

greeting = f"welcome, visitor {secrets.token_hex(4)}"
k8s.create("configmaps", {"metadata": {"name": "shop-settings"}, "immutable": True, "data": {"greeting": greeting}})
k8s.remember("greeting", greeting)

draft = k8s.get("configmaps", "handover")["data"]["shop.yaml"].split("---")[0]
trial = subprocess.check_output(["kubectl", "create", "--dry-run=server", "-o=json", "-f=-"], input=draft, text=True)
k8s.remember_programs(json.loads(trial))
k8s.require(not k8s.find("deployments"), "something is deployed already")
