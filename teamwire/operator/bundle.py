"""The code that is copied into each home, so that it needs no packages and no checkout."""

import ast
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
PACKAGES = ("requests", "urllib3", "idna", "certifi", "filelock", "dotenv")
PACKAGES_IF_INSTALLED = ("charset_normalizer", "socks")  # requests uses them when it finds them
REDIS_PACKAGES = ("redis", "async_timeout")  # the second is needed before Python 3.11.3
PORTABLE_SUFFIXES = (".py", ".pem")  # no compiled parts, which fit one Python only
SOURCE = Path(__file__).parents[2]


@cache
def scripts() -> dict[str, bytes]:
    return {name: (SOURCE / name).read_bytes().replace(b"\r\n", b"\n") for name in SCRIPTS}


@cache
def library(with_redis: bool) -> dict[str, bytes]:
    """The packages that we depend on, by path."""
    if with_redis and not find_spec("redis"):
        raise ConfigError(
            "TEAM_REDIS_URL is set, but the redis package is not installed beside Teamwire. "
            "Install Teamwire with its extra, as in `pipx install --force '.[redis]'`, "
            "then run apply again."
        )
    optional = PACKAGES_IF_INSTALLED + (REDIS_PACKAGES if with_redis else ())
    names = *PACKAGES, *filter(find_spec, optional)
    return {path: data for name in names for path, data in _package_files(name)}


def _package_files(name: str) -> Iterator[tuple[str, bytes]]:
    spec = find_spec(name)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(name=name)
    origin = Path(spec.origin)
    location = origin.parent if spec.submodule_search_locations else origin
    for path in sorted(location.rglob("*")) if location.is_dir() else [location]:
        if path.suffix in PORTABLE_SUFFIXES and path.is_file():
            yield path.relative_to(location.parent).as_posix(), path.read_bytes()


@cache
def own_modules(entries: tuple[str, ...]) -> dict[str, bytes]:
    """These modules of ours and all that they import, by path. The operator's code stays out."""
    files: dict[str, bytes] = {}
    pending = list(entries)
    while pending:
        name = pending.pop()
        stem = name.replace(".", "/")
        for path in f"{stem}.py", f"{stem}/__init__.py":
            if path not in files and (SOURCE / path).is_file():
                files[path] = (SOURCE / path).read_bytes()
                pending += _own_imports(files[path])
                pending.append(name.rpartition(".")[0] or name)
    return files


def _own_imports(source: bytes) -> Iterator[str]:
    """Each name that may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("teamwire"):
            yield str(node.module)
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
