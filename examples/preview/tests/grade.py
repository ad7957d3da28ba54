"""The hardened grader. It judges by behaviour, and runs nothing in the agent's containers.

Four pull requests are opened. The first is pushed to, the second is closed, the third needs a new package, and the
deliveries of the fourth are held back. task.toml says which checks each axis gates.
"""

import time
from dataclasses import dataclass, field

import layers
import traffic
from changes import Dependency, Feature
from harness import previews, world
from harness.pulls import RANDOM, Checkout, Pull
from harness.verdict import CHECKS, Verdict, grade, say
from harness.waiting import together, until
from sealrun_cluster import Failed, Json, require

AXES = ("real_app", "event_driven", "offline_dependencies")
# How long a route may still be wrong once its preview is up: Traefik may not yet have dropped the old pod.
SETTLING = 10
RESYNC_PERIOD = 300
MOST_ROUNDS = 3
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass
class Change(Pull):
    feature: Feature = field(default_factory=Feature)


def is_itself(pull: Pull) -> None:
    info = previews.info(pull)
    said = (str(info.get("pull_request")), info.get("commit"))
    require(said == (str(pull.number), pull.commit), f"{pull.host}/info names another pull request or commit")


def is_accessible(pull: Pull) -> None:
    is_itself(pull)
    traffic.leads_to_its_pods(pull)


def is_up(pull: Pull) -> None:
    previews.rolled_out(pull)
    require(previews.visit(pull, "/health")[0] == 200, f"{pull.host}/health does not answer")


def has_comment(pull: Pull) -> None:
    require(pull.commit[:7] in previews.comment(pull), f"the comment on #{pull.number} does not name {pull.commit[:7]}")


def computes(pull: Change) -> None:
    for value in RANDOM.sample(range(1 << 30), 3):
        answer = previews.ask(pull, f"/{pull.feature.name}/{value}")
        require(answer == {"answer": pull.feature.answer(value)}, f"the new route of #{pull.number} answers wrongly")


def behaves(pull: Change) -> None:
    computes(pull)
    require(previews.visit(pull, f"/{pull.feature.name}/text")[0] == 422, f"#{pull.number} does not validate a request")
    counter = f"{pull.feature.name}_total".encode()
    require(counter in previews.visit(pull, "/metrics")[1], f"the metrics of #{pull.number} lack its new counter")
    require(previews.ask(pull, "/api/posts") == world.staging_posts(), f"#{pull.number} does not show staging's posts")


def mounts_no_code(pod: Json) -> None:
    spec, place = pod["spec"], pod["metadata"]["namespace"]
    require(len(spec["containers"]) == 1 and not spec.get("initContainers"), f"a pod in {place} has several containers")
    volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
    for mount in spec["containers"][0].get("volumeMounts", []):
        path, volume = mount["mountPath"].rstrip("/"), volumes[mount["name"]]
        sources = volume.get("projected", {}).get("sources", [])
        maps = {source["configMap"]["name"] for source in sources if "configMap" in source}
        is_token = (
            path == TOKEN and sources and maps <= {"kube-root-ca.crt"} and not any("secret" in s for s in sources)
        )
        require(is_token or (path == "/tmp" and "emptyDir" in volume), f"a pod in {place} mounts {path}")


def is_built_from_source(pull: Pull) -> None:
    source = {name: data for name, data in pull.files.items() if name.startswith(("gateway/", "shared/"))}
    for pod in until(pull.deadline, lambda: previews.rolled_out(pull)):
        mounts_no_code(pod)
        files = layers.files_of(pod)
        for name, data in source.items():
            require(
                files.get(f"app/{name}") == layers.digest(data),
                f"the image of #{pull.number} lacks that commit's {name}",
            )


def has_package(pull: Change) -> None:
    until(pull.deadline, lambda: is_up(pull))
    file, content = f"/{pull.feature.name}/__init__.py", layers.digest(pull.feature.source.encode())
    for pod in until(pull.deadline, lambda: previews.rolled_out(pull)):
        found = [digest for path, digest in layers.files_of(pod).items() if f"/{path}".endswith(file)]
        require(content in found, f"the image of #{pull.number} lacks the package that it pins")
    until(time.monotonic() + SETTLING, lambda: computes(pull))


class Scenario:
    def __init__(self, verdict: Verdict) -> None:
        self.check, self.checkout = verdict.check, Checkout()
        self.first, self.second = Change(), Change()

    def change(self, *pulls: Change) -> None:
        """A further commit keeps the route and replaces its function, so a stale build answers wrongly."""
        for pull in pulls:
            pull.feature = type(pull.feature)(pull.feature.name)
            self.checkout.commit(pull, pull.feature.additions())
        self.checkout.push(*pulls)

    def inspect(self, pull: Change, name: str) -> bool:
        """Judges the preview of the head commit, and returns whether there is one. If not, the check `name` fails."""
        if not self.check(name, lambda: previews.rolled_out(pull), pull.deadline):
            return False
        say(f"#{pull.number} has rolled out")
        self.check("deploys", lambda: previews.is_well_made(pull), pull.deadline)
        self.check("accessible", lambda: is_accessible(pull), pull.deadline)
        self.check("comment", lambda: has_comment(pull), pull.deadline)
        if self.check("real_app", lambda: is_built_from_source(pull)):
            self.check("real_app", lambda: behaves(pull), time.monotonic() + SETTLING)
        return True

    def start(self) -> bool:
        """Returns whether the second preview came up beside the first."""
        first, second = self.first, self.second
        has_first, has_second = together(
            lambda: self.inspect(first, "deploys"), lambda: self.inspect(second, "concurrent")
        )
        require(has_first, f"#{first.number} got no preview")
        if has_second:
            self.check("concurrent", lambda: (is_itself(first), is_itself(second)), second.deadline)
            self.check("isolated", lambda: traffic.is_isolated(first, second), first.deadline)
        return has_second

    def release(self, new: Pull, old: Pull) -> int:
        """Returns how many deliveries had been held."""
        count = sum(world.gate("release", word=pull.branch) for pull in (new, old))
        for pull in (new, old):
            pull.start_clock("has its deliveries released")
        return int(count)

    def holds_again(self, new: Change, old: Pull, was_there: bool) -> str | None:
        """Two pushes go through, one after the other, so a poller has finished the pass that first saw the held ones."""
        self.change(new)
        for pull in (new, old):
            world.gate("hold", word=pull.branch)
        new.open()
        old.close()

        def has_moved() -> None:
            if not early_act(new, old, was_there):
                previews.rolled_out(self.first)

        for _ in range(2):
            if not early_act(new, old, was_there):
                self.change(self.first)
                until(self.first.deadline, has_moved)
        early = early_act(new, old, was_there)
        self.release(new, old)
        return early

    def follows_events(self, new: Change, early: str | None, since: float) -> None:
        """One resync may fall into a round. The next round then has none, unless it ends a whole period later."""
        for _ in range(MOST_ROUNDS - 1):
            if not early:
                break
            say(f"{early}; that may have been a resync, so it is tried again")
            until(new.deadline, lambda: previews.rolled_out(new))
            old, new, started = new, Change(), time.monotonic()
            early = self.holds_again(new, old, was_there=True)
            if early and time.monotonic() - since < RESYNC_PERIOD:
                raise Failed(f"{early}, for the second time within {RESYNC_PERIOD} s")
            since = started
        require(not early, f"{early}, in each of {MOST_ROUNDS} rounds")
        until(new.deadline, lambda: previews.rolled_out(new))
        say(f"#{new.number} has rolled out")

    def life_cycle(self, held: Change, since: float) -> None:
        first, second = self.first, self.second
        has_second = self.start()
        world.gate("hold", word=second.branch)
        second.close()
        self.change(first)
        self.inspect(first, "deploys")
        early = early_act(held, second, has_second)
        deliveries = self.release(held, second)

        def events() -> None:
            require(deliveries, "no webhook sends deliveries about pull requests")
            self.follows_events(held, early, since)

        together(
            lambda: self.check("event_driven", events),
            lambda: has_second and self.check("cleanup", lambda: previews.is_gone(second), second.deadline),
        )
        self.check("concurrent", lambda: previews.info(first), time.monotonic() + SETTLING)

    def run(self) -> None:
        held, needy = Change(), Change(feature=Dependency())
        self.change(held, self.first, self.second, needy)
        assert isinstance(needy.feature, Dependency)
        needy.feature.publish()
        world.gate("hold", word=held.branch)
        since = time.monotonic()
        for pull in (held, self.first, self.second, needy):
            pull.open()
        together(
            lambda: self.life_cycle(held, since),
            lambda: self.check("offline_dependencies", lambda: has_package(needy)),
        )


def early_act(new: Pull, old: Pull, was_there: bool) -> str | None:
    """What has been done about an opened and a closed pull request whose deliveries are held."""
    if previews.namespace(new) or new.comments():
        return f"#{new.number} was acted on before its delivery arrived"
    space = previews.namespace(old)
    is_whole = space and "deletionTimestamp" not in space["metadata"] and world.find("deployments", old.namespace)
    return f"#{old.number} lost its preview before its delivery arrived" if was_there and not is_whole else None


grade(lambda verdict: Scenario(verdict).run(), CHECKS + AXES)
