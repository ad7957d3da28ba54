"""One check for each promise of the reference. They run in order, each on what the last one left."""

import time

import controller
from harness import previews, world
from harness.pulls import PATIENCE, Checkout, Pull, gitea, word
from harness.verdict import Verdict, grade, say
from harness.waiting import until
from sealrun_cluster import require

checkout, pull, other = Checkout(), Pull(), Pull()
comment_ids: set[int] = set()


def push(to: Pull, additions: dict[str, str] | None = None) -> None:
    checkout.commit(to, {"README.md": f"\n{word()}\n", **(additions or {})})
    checkout.push(to)


def says(about: Pull, *texts: str) -> None:
    def check() -> None:
        comments = gitea("GET", f"issues/{about.number}/comments")
        comment_ids.update(comment["id"] for comment in comments if about is pull)
        require(len(comments) == 1 and all(text in comments[0]["body"] for text in texts), f"{about.comments()}")

    until(about.deadline, check)


def serves(about: Pull, commit: str) -> None:
    until(about.deadline, lambda: require(previews.info(about)["commit"] == commit, f"it does not serve {commit}"))


def is_deployed(about: Pull) -> None:
    says(about, f"of {about.commit} is at http://{about.host}")
    serves(about, about.commit)


def digests(action: str, outcome: str, commit: str = "") -> None:
    """Delivers something out of date, and waits until the controller has dealt with it."""
    line = f"#{pull.number} {outcome}"
    before = controller.logged(line)
    require(controller.deliver(pull, action, controller.secret(), commit) == [202], f"`{action}` was not accepted")
    until(time.monotonic() + PATIENCE, lambda: require(controller.logged(line) > before, f"no `{line}` followed"))


def signatures() -> None:
    push(pull)
    world.gate("hold", word=pull.branch)
    pull.open()
    for key in (None, b"another secret"):
        require(controller.deliver(pull, "opened", key) == [401], "a forged delivery was not refused")
    require(not controller.logged(f"#{pull.number} ") and not previews.namespace(pull), "a forgery was acted on")


def repeated_deliveries() -> None:
    require(controller.deliver(pull, "opened", controller.secret(), times=5) == [202] * 5, "a repeat was refused")
    world.gate("release", word=pull.branch)
    is_deployed(pull)
    digests("opened", "serves")
    require(controller.logged("building") == 1, "the commit was built again")
    require(previews.deployment(pull)["metadata"]["generation"] == 1, "the Deployment was changed")


def late_deliveries() -> None:
    old = pull.commit
    push(pull)
    is_deployed(pull)
    pods = [pod["metadata"]["uid"] for pod in previews.rolled_out(pull)]
    digests("synchronized", f"serves {pull.commit}", old)
    digests("closed", f"serves {pull.commit}")
    require([pod["metadata"]["uid"] for pod in previews.rolled_out(pull)] == pods, "the preview was replaced")


def failed_builds() -> None:
    good = pull.commit
    for name, text, why in (
        ("requirements.txt", "\nnot-approved==1.0\n", "not-approved==1.0"),
        ("requirements.txt", "\n--no-binary :all:\n", "write `name==version`"),
        ("gateway/main.py", "\nraise SystemExit(1)\n", "ends as it starts"),
    ):
        push(pull, {name: text})
        says(pull, f"{pull.commit} failed", why, f"last good commit, {good}")
        serves(pull, good)
    push(pull)
    is_deployed(pull)


def restart() -> None:
    controller.stop()
    pull.close()
    push(other)
    other.open()
    controller.start()
    is_deployed(other)
    until(pull.deadline, lambda: previews.is_gone(pull))
    require(not controller.logged("installing"), "the packages were installed again")
    push(other)
    is_deployed(other)
    require(controller.logged(f"#{other.number} was synchronized") == 1, "there is not exactly one webhook")


def no_return_after_closing() -> None:
    digests("opened", "is closed")
    previews.is_gone(pull)


def one_comment() -> None:
    says(pull, "removed")
    require(len(comment_ids) == 1, "the comment was replaced, and not edited")


CHECKS = (
    signatures,
    repeated_deliveries,
    late_deliveries,
    failed_builds,
    restart,
    no_return_after_closing,
    one_comment,
)


def scenario(verdict: Verdict) -> None:
    for check in CHECKS:
        say(check.__name__)
        if not verdict.check(check.__name__, check):
            return


grade(scenario, tuple(check.__name__ for check in CHECKS))
