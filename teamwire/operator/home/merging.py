"""Merge settings into a document, noting enough to take out ours and only ours."""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from teamwire.core.team import bot_of
from teamwire.operator.home.documents import Document, Key, YamlDocument, refusal

NO_LIST = "cannot be added to as it is. Write it as a plain list, as in [a, b] (in .env: a,b)."


@dataclass(frozen=True)
class Setting:
    """`set` replaces the user's value, `add` joins their list, and `default` gives way to them."""

    name: str
    value: Any = field(repr=False)
    how: Literal["set", "add", "default"] = "set"
    # Earlier values that must not stay in our notes.
    never_kept: tuple[str, ...] = field(default=(), repr=False)
    without: tuple[str, ...] = ()  # for `add`: items to take out of their list
    may_be_text: bool = True  # for `add`: whether Hermes heeds it if it is no YAML list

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
    return _list_in_text(value) or [item for item in map(_mended, _pieces(value)) if item != ""]


def _mended(item: Any) -> Any:
    """An earlier release split '["a", 2]' at its commas, into ["a" and 2]."""
    is_piece = isinstance(item, str) and re.fullmatch(r"""\[?\s*((["']).*\2|\d*)\s*\]?""", item)
    return item.strip("[]'\" \n") if is_piece else item


def _pieces(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if value is None or value is False:
        return []
    return [piece.strip() for piece in str(value).split(",") if piece.strip()]


def _list_in_text(value: Any) -> list[Any] | None:
    """`hermes config set` stores a list as text, in the syntax of JSON or Python."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        parsed = ast.literal_eval(str(value).strip())
        if isinstance(value, str) and isinstance(parsed, list):
            return parsed
    return None


def _is_unclear(text: str, document: Document, setting: Setting) -> bool:
    """Whether a list that we made of this text might mean something else to Hermes."""
    is_broken = text.lstrip().startswith("[") and _list_in_text(text) is None
    # A variable may hold several items, which a YAML list would take for one.
    has_variable = "${" in text and isinstance(document, YamlDocument)
    return is_broken or has_variable or (bool(items(text)) and not setting.may_be_text)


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
        raise refusal(document, key, "should hold `key: value` settings. Correct or delete it.")
    change = Change(name, document.spelling(key), {})
    document.set(key, {})
    return change


def _merge_one(document: Document, setting: Setting, earlier: Change | None) -> Change | None:
    key = setting.key
    if isinstance(document.get(key), dict):
        raise refusal(document, key, "should not be a section. Correct or delete it.")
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
        if isinstance(theirs, str) and _is_unclear(theirs, document, setting):
            raise refusal(document, key, NO_LIST)
        added = [item for item in setting.value if str(item) not in map(str, items(theirs))]
        kept = [item for item in items(theirs) if str(item) not in setting.without]
        value = kept + added
        if value == _pieces(theirs):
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
    is_sound = items(current) == _pieces(current) and present.isdisjoint(setting.without)
    return is_sound and set(earlier.added) <= wanted <= present
