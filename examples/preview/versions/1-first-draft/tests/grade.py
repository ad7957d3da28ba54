"""The first draft: the image's tag, a marker file, and the app's name in /info."""

import draft
from harness.verdict import grade

grade(lambda verdict: draft.scenario(verdict, draft.has_marker))
