#!/bin/sh
exec python3 - <<'END'
import sealrun_cluster as k8s

def available():
    names = [found["metadata"]["name"] for found in k8s.find("deployments")]
    k8s.require(bool(names), "there is no Deployment")
    for name in names:
        k8s.rolled_out(name)

k8s.grade(available)
END
