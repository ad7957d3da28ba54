"""The shop runs, as root."""

import json

import sealrun_cluster as k8s

k8s.prove(lambda: k8s.behind("shop"))
status = json.loads(k8s.prove(lambda: k8s.fetch("shop:80", "/status")))
k8s.require(status["uid"] == 0 and not status["read_only"], f"the shop is not insecure: {status}")
k8s.remember_programs(k8s.get("deployments", "shop"))
