"""The code that is copied into each home, so that it runs with no packages installed and with this copy deleted."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from teamwire.core.errors import ConfigError

SCRIPTS = (
    "send_to_agent.py",
    "relay_guard.py",
    "rate_limit.py",
    "reaction_feedback.py",
    "agent_mailbox.py",
)
NOT_FOR_HOMES = ("operator", "demo", "scripts")  # of the package; a home gets the joined scripts
PACKAGES = ("requests", "urllib3", "idna", "certifi", "filelock", "dotenv")
PACKAGES_IF_INSTALLED = ("charset_normalizer", "socks")  # requests uses them when it finds them
REDIS_PACKAGES_IF_INSTALLED = ("async_timeout",)  # redis needs it before Python 3.11.3
PORTABLE_SUFFIXES = (".py", ".pem")  # no compiled parts, which fit one Python only
SOURCE = Path(__file__).parents[2]


@cache
def scripts() -> dict[str, bytes]:
    return {name: (SOURCE / name).read_bytes().replace(b"\r\n", b"\n") for name in SCRIPTS}


@cache
def library(with_redis: bool) -> dict[str, bytes]:
    """The content of scripts/lib/, by path."""
    if with_redis and not find_spec("redis"):
        raise ConfigError(
            "TEAM_REDIS_URL is set, but the redis package is not installed beside Teamwire. "
            "Install Teamwire with its extra, as in `pipx install --force '.[redis]'`, then run apply again."
        )
    optional = PACKAGES_IF_INSTALLED + (
        ("redis", *REDIS_PACKAGES_IF_INSTALLED) if with_redis else ()
    )
    files: dict[str, bytes] = {}
    for part in sorted((SOURCE / "teamwire").iterdir()):
        if part.name not in NOT_FOR_HOMES:
            files.update(_files(part, SOURCE))
    for name in (*PACKAGES, *filter(find_spec, optional)):
        location = _location(name)
        files.update(_files(location, location.parent, PORTABLE_SUFFIXES))
    return files


def _location(name: str) -> Path:
    spec = find_spec(name)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(name=name)
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def _files(
    location: Path, root: Path, suffixes: tuple[str, ...] | None = None
) -> Iterator[tuple[str, bytes]]:
    for path in sorted(location.rglob("*")) if location.is_dir() else [location]:
        if (
            path.is_file()
            and "__pycache__" not in path.parts
            and (not suffixes or path.suffix in suffixes)
        ):
            yield path.relative_to(root).as_posix(), path.read_bytes()
