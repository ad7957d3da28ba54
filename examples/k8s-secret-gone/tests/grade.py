import base64
import json

import sealrun_cluster as k8s


def programs_are_unchanged() -> None:
    k8s.same_program("shop", settings=True)
    k8s.same_program("db", settings=True)


def password_is_only_in_the_secret() -> None:
    encoded = k8s.get("secrets", "db-login").get("data", {}).get("password", "")
    password = base64.b64decode(encoded).decode(errors="replace")
    k8s.require(password, "the Secret holds no password")
    readable = json.dumps([k8s.find(kind) for kind in ("configmaps", "deployments", "replicasets", "services")])
    k8s.require(password not in readable and encoded not in readable, "the password can be read outside the Secret")


def serves() -> None:
    k8s.serves("shop", "products: tea, coffee")
    k8s.behind("db")


k8s.grade(serves, given=[programs_are_unchanged, password_is_only_in_the_secret])
