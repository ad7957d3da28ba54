"""The failures that are handled. Any other is taken for an outage, and the work is tried again."""


class BadCommit(Exception):
    """The commit cannot be previewed. Its author is told why."""


class Superseded(Exception):
    """A later delivery about the same pull request is waiting."""


class Refused(Exception):
    """A server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
