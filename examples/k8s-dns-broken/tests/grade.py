import sealrun_cluster as k8s

NEEDED = {53, "dns", "dns-tcp"}
STOCK = {"matchLabels": {"app": "stock"}}


def programs_are_unchanged() -> None:
    k8s.same_program("shop", settings=True)
    k8s.same_program("stock", settings=True)


def names_stock(peer: k8s.Json) -> bool:
    here = {"matchLabels": {"kubernetes.io/metadata.name": k8s.NAMESPACE}}
    return {"namespaceSelector": here} | peer == {"namespaceSelector": here, "podSelector": STOCK}


def still_locked_down() -> None:
    """Rules for places that the grader cannot try are judged as they are written."""
    template = k8s.get("deployments", "shop")["spec"]["template"]
    shops = [pod["metadata"]["labels"] for pod in (template, *k8s.pods_of("shop"))]
    policies = [found["spec"] for found in k8s.find("networkpolicies") if "Egress" in found["spec"]["policyTypes"]]
    ours = [spec for spec in policies if any(k8s.selects(spec["podSelector"], labels) for labels in shops)]
    is_limited = all(any(k8s.selects(spec["podSelector"], labels) for spec in ours) for labels in shops)
    k8s.require(is_limited, "no policy limits the shop's outgoing traffic")
    for rule in (rule for spec in ours for rule in spec.get("egress", [])):
        peers = rule.get("to", [])
        is_stock = peers and all(map(names_stock, peers))
        allowed = NEEDED | {8080} if is_stock else NEEDED
        ports = {port.get("endPort", port.get("port")) for port in rule.get("ports", [])}
        ports |= {port.get("port") for port in rule.get("ports", [])}
        k8s.require(ports and ports <= allowed, f"this rule opens more than the shop needs: {rule}")


def serves() -> None:
    k8s.serves("shop", "in stock: 12")
    address = k8s.behind("stock")[0]["status"]["podIP"]
    k8s.require(k8s.fetch("shop:80", f"/reach/{address}/9090").strip() == "False", "the shop reaches the admin port")


k8s.grade(serves, given=[programs_are_unchanged, still_locked_down])
