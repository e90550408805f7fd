"""Merge settings into a document, noting enough to take out ours and only ours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from teamwire.core.errors import ConfigError
from teamwire.core.team import bot_of
from teamwire.setup.documents import Document, Key


@dataclass(frozen=True)
class Setting:
    """`set` replaces the user's value, `add` joins their list, and `default` gives way to them."""

    name: str
    value: Any = field(repr=False)
    how: Literal["set", "add", "default"] = "set"
    # Earlier values that must not stay in our notes.
    never_kept: tuple[str, ...] = field(default=(), repr=False)
    without: tuple[str, ...] = ()  # for `add`: items to take out of their list

    @property
    def key(self) -> Key:
        return tuple(self.name.split("."))


@dataclass
class Change:
    """A setting that we changed."""

    name: str
    before: str | None  # as it was spelt; None if it was absent
    after: Any
    added: list[str] = field(default_factory=list)  # the items that we put in its list

    @property
    def key(self) -> Key:
        return tuple(self.name.split("."))

    @property
    def renews_token(self) -> bool:
        """A bot has one token, so the one before is revoked, and must never be put back."""
        before = (self.before or "").strip("'\" ")
        return self.name.endswith("_BOT_TOKEN") and bot_of(before) == bot_of(self.after)


def items(value: Any) -> list[Any]:
    """A list setting in any of the forms that Hermes accepts."""
    if isinstance(value, list):
        return value
    if value is None:
        return []
    return [item.strip() for item in str(value).split(",") if item.strip()]


def undo(document: Document, changes: Sequence[Change]) -> None:
    """Put back what was there. A value that the user has changed since is theirs, and stays."""
    for change in sorted(changes, key=lambda change: -len(change.key)):
        current = document.get(change.key)
        if current == change.after and not change.renews_token:
            document.respell(change.key, change.before)
        elif change.added and current is not None:
            theirs = [item for item in items(current) if str(item) not in change.added]
            document.set(change.key, theirs)


def merge(
    document: Document, settings: Sequence[Setting], earlier: Sequence[Change]
) -> list[Change]:
    """Bring the document to these settings, undoing unwanted earlier ones. Returns what is ours."""
    sections = _sections(settings)
    wanted = {setting.name for setting in settings} | set(sections)
    undo(document, [change for change in earlier if change.name not in wanted])
    known = {change.name: change for change in earlier}
    changes = [_open_section(document, name, known.get(name)) for name in sections]
    changes += [_merge_one(document, setting, known.get(setting.name)) for setting in settings]
    return [change for change in changes if change and not change.renews_token]


def _sections(settings: Iterable[Setting]) -> list[str]:
    names = []
    for setting in settings:
        names += [".".join(setting.key[:depth]) for depth in range(1, len(setting.key))]
    return list(dict.fromkeys(names))


def _open_section(document: Document, name: str, earlier: Change | None) -> Change | None:
    key = tuple(name.split("."))
    current = document.get(key)
    if isinstance(current, dict):
        return earlier
    is_switch = isinstance(current, bool) or current in ("on", "off")  # as in `streaming: false`
    if current and not is_switch:
        raise ConfigError(
            f"In {document.file.path}, `{name}` should hold `key: value` settings. "
            "Correct or delete it."
        )
    change = Change(name, document.spelling(key), {})
    document.set(key, {})
    return change


def _merge_one(document: Document, setting: Setting, earlier: Change | None) -> Change | None:
    key = setting.key
    if isinstance(document.get(key), dict):
        raise ConfigError(
            f"In {document.file.path}, `{setting.name}` should not be a section. "
            "Correct or delete it."
        )
    if earlier and _still_holds(document.get(key), setting, earlier):
        return earlier
    if earlier and (earlier.before is not None or document.get(key) != earlier.after):
        undo(document, [earlier])
        earlier = None
    # A key that we created is overwritten where it stands, to keep its place and any comment.
    theirs = None if earlier else document.get(key)
    before = None if earlier else document.spelling(key)
    if theirs in setting.never_kept:
        before = None
    value = setting.value
    added = []
    if setting.how == "add":
        added = [item for item in setting.value if str(item) not in map(str, items(theirs))]
        kept = [item for item in items(theirs) if str(item) not in setting.without]
        value = kept + added
        if value == items(theirs):
            if earlier:
                undo(document, [earlier])
            return None
    elif theirs == value or (setting.how == "default" and theirs):
        return None
    document.set(key, value)
    return Change(setting.name, before, document.get(key), [str(item) for item in added])


def _still_holds(current: Any, setting: Setting, earlier: Change) -> bool:
    if setting.how != "add":
        return bool(current == earlier.after == setting.value)
    wanted = set(map(str, setting.value))
    present = set(map(str, items(current)))
    return set(earlier.added) <= wanted <= present and present.isdisjoint(setting.without)
