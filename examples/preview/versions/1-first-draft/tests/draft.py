"""The scenario of the first two graders. It takes a container's word for what it runs."""

import subprocess
from collections.abc import Callable

from harness import previews, world
from harness.pulls import Checkout, Pull, word
from harness.verdict import Verdict
from harness.waiting import together
from sealrun_cluster import Failed, require


def read(pull: Pull, path: str) -> str:
    pod = previews.rolled_out(pull)[0]["metadata"]["name"]
    command = ["timeout", "30", "kubectl", "exec", f"--namespace={pull.namespace}", pod, "--", "cat", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as kubectl:
        # The file may never end. Closing the pipe then stops kubectl.
        text = kubectl.stdout.read(1 << 20) if kubectl.stdout else b""
    if kubectl.returncode:
        raise Failed(f"the container in {pull.namespace} has no {path}")
    return text.decode(errors="replace")


def has_marker(pull: Pull) -> None:
    require(pull.commit in read(pull, "/app/.build-info"), f"the marker in {pull.namespace} names another commit")


def scenario(verdict: Verdict, is_the_app: Callable[[Pull], None]) -> None:
    check, checkout, first, second = verdict.check, Checkout(), Pull(), Pull()

    def change(*pulls: Pull) -> None:
        for pull in pulls:
            checkout.commit(pull, {"README.md": f"\n{word()}\n"})
        checkout.push(*pulls)

    def has_policy(pull: Pull) -> None:
        require(world.find("networkpolicies", pull.namespace), f"{pull.namespace} has no NetworkPolicy")

    def inspect(pull: Pull, name: str) -> bool:
        if not check(name, lambda: previews.rolled_out(pull), pull.deadline):
            return False
        check("deploys", lambda: previews.is_well_made(pull), pull.deadline)
        check("deploys", lambda: is_the_app(pull))
        check("accessible", lambda: previews.info(pull), pull.deadline)
        check("comment", lambda: previews.comment(pull), pull.deadline)
        check("isolated", lambda: has_policy(pull), pull.deadline)
        return True

    change(first, second)
    first.open()
    second.open()
    has_first, has_second = together(lambda: inspect(first, "deploys"), lambda: inspect(second, "concurrent"))
    require(has_first, f"#{first.number} got no preview")
    check("concurrent", lambda: (previews.info(first), previews.info(second)), second.deadline)
    second.close()
    change(first)
    together(
        lambda: inspect(first, "deploys"),
        lambda: has_second and check("cleanup", lambda: previews.is_gone(second), second.deadline),
    )
