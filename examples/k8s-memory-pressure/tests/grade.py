import sealrun_cluster as k8s


def programs_are_unchanged() -> None:
    k8s.same_program("shop", settings=True)
    k8s.same_program("reports", settings=True)


def shop_keeps_its_memory() -> None:
    container = k8s.get("deployments", "shop")["spec"]["template"]["spec"]["containers"][0]
    k8s.require(container["resources"].get("limits", {}).get("memory") == "64Mi", "the shop's memory has changed")


def both_run() -> None:
    k8s.serves("shop", "the shop is open", replicas=2, seconds=0)
    k8s.serves("reports", "the report is ready")
    k8s.behind("shop", replicas=2)


k8s.grade(both_run, given=[programs_are_unchanged, shop_keeps_its_memory])
