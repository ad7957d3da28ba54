"""The shop can reach the stock service by address, and cannot look up its name."""

import sealrun_cluster as k8s

address = k8s.prove(lambda: k8s.behind("stock"))[0]["status"]["podIP"]
k8s.prove(lambda: k8s.behind("shop"))


def only_lookups_fail() -> None:
    k8s.require(k8s.fetch("shop:80", f"/reach/{address}/8080").strip() == "True", "the stock service is cut off")
    k8s.require(k8s.fetch("shop:80", "/resolve/stock").strip() == "False", "names still resolve")


k8s.prove(only_lookups_fail)
k8s.remember_programs(*k8s.find("deployments"))
