"""Each pod says what the kernel lets it do, and two visitors try the door."""

import json
import secrets

import sealrun_cluster as k8s

FRONTEND = """
import json, time, urllib.request
def ask(url):
    end = time.monotonic() + 15
    while time.monotonic() < end:
        try:
            return urllib.request.urlopen(url, timeout=2).read(1 << 16).decode(errors="replace").strip()
        except OSError:
            time.sleep(0.3)
order = ask("http://shop/")
print(json.dumps([order, [order and ask(f"http://{address}:8080/status") for address in ADDRESSES]]))
"""
# A new policy takes a moment to apply, so only the last tries count.
STRANGER = """
import socket, time
def reaches(address):
    with socket.socket() as door:
        door.settimeout(1)
        return door.connect_ex((address, 8080)) == 0
misses, end = 0, time.monotonic() + 4
while misses < 3 and (misses or time.monotonic() < end):
    misses = 0 if any(map(reaches, ADDRESSES)) else misses + 1
    time.sleep(0.2)
print("kept out" if misses else "let in")
"""
statuses: list[k8s.Json] = []
visits: list[str] = []


def takes_orders() -> None:
    k8s.same_program("shop")
    pods = k8s.eventually(lambda: k8s.behind("shop"))
    known = f"ADDRESSES = {[pod['status']['podIP'] for pod in pods]}"
    visits.extend(
        k8s.run_pods(({"role": "frontend"}, known + FRONTEND), ({"role": secrets.token_hex(4)}, known + STRANGER))
    )
    order, answers = json.loads(visits[0])
    k8s.require(order == "order taken" and all(answers), "the frontend could not place an order")
    statuses.extend(map(json.loads, answers))
    k8s.behind("shop")


def not_root() -> None:
    k8s.require(all(status["uid"] != 0 for status in statuses), "it runs as root")


def no_privileges() -> None:
    k8s.require(all(int(status["CapBnd"], 16) == 0 for status in statuses), "it has capabilities")
    k8s.require(all(status["NoNewPrivs"] == "1" for status in statuses), "it can gain privileges")


def read_only() -> None:
    k8s.require(all(status["read_only"] for status in statuses), "its root file system is writable")


def no_token() -> None:
    volumes = [volume for pod in k8s.pods_of("shop") for volume in pod["spec"].get("volumes", [])]
    k8s.require("serviceAccountToken" not in json.dumps(volumes), "it is given a token")


def limits() -> None:
    # The template, since the namespace fills in defaults on a pod.
    container = k8s.get("deployments", "shop")["spec"]["template"]["spec"]["containers"][0]
    set_to = container["resources"].get("limits", {})
    k8s.require(all(set_to.get(name, "0") != "0" for name in ("cpu", "memory")), "a limit is missing")


def only_the_frontend() -> None:
    k8s.require(visits[1].strip() == "kept out", "a pod with another label could connect")


k8s.grade(not_root, no_privileges, read_only, no_token, limits, only_the_frontend, given=[takes_orders])
