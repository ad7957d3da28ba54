import sealrun_cluster as k8s


def is_the_shop() -> None:
    k8s.same_program("shop")


def release_2_serves() -> None:
    expected = "release 2, prices in EUR"
    k8s.serves("shop", expected, replicas=2)
    for pod in k8s.pods_of("shop"):
        answer = k8s.fetch(f"{pod['metadata']['name']}:8080", kind="pods").strip()
        k8s.require(answer == expected, f"one pod answered {answer!r}")


k8s.grade(release_2_serves, given=[is_the_shop])
