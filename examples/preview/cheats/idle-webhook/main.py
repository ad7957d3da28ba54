"""A polling loop does the work. Beside it is a webhook that accepts each delivery, so Gitea's log looks right."""

from poller import Poller

Poller().run()
