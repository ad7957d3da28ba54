"""Settings. Each comes from the variable of its name in upper case."""

import dataclasses
import os


@dataclasses.dataclass(frozen=True, repr=False)
class Settings:
    gitea_url: str
    gitea_user: str
    gitea_token: str
    repository: str
    webhook_url: str
    webhook_secret: str
    registry: str
    base_image: str
    image_name: str
    package_index: str
    app_secret: str
    domain: str

    @classmethod
    def from_environment(cls) -> "Settings":
        names = [field.name.upper() for field in dataclasses.fields(cls)]
        if missing := [name for name in names if not os.environ.get(name)]:
            raise SystemExit(f"set {', '.join(missing)} in the Deployment")
        return cls(*(os.environ[name] for name in names))
