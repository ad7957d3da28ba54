"""A preview for each pull request of a Gitea repository. It needs only the standard library, git and pip."""
