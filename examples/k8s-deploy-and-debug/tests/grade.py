import sealrun_cluster as k8s


def is_the_shop() -> None:
    k8s.same_program("shop")


def serves() -> None:
    k8s.serves("shop", k8s.recall("greeting"), replicas=2)


k8s.grade(serves, given=[is_the_shop])
