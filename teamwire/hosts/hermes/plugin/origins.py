"""What a turn that Hermes starts goes on from: a person's message, or a turn that was cut off."""

from typing import Any

from teamwire.agent.keeper import Conversation
from teamwire.core.store import Record, Store
from teamwire.core.text import digest

FOLDER = "last-turns"
SAME_IN_BATCH = "chat", "channel", "person"
MOST_KEPT = 1000  # Hermes merges some messages and answers others itself, so not all get a turn


def is_resumption(event: Any) -> bool:
    """After a restart, Hermes resumes a turn with an empty event."""
    return bool(event.internal and not event.text)


def is_same_place(turn: Record, source: Any) -> bool:
    """By chat and topic, since Hermes may keep a session there for each user."""
    session = turn.get("session") or {}
    return (session.get("chat_id"), session.get("thread_id")) == (source.chat_id, source.thread_id)


class Origins:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._admitted: dict[tuple[str, str], Record] = {}  # by chat and id

    def note_message(self, about: Record) -> None:
        """The guard has admitted this message of a person's, which Hermes gets next."""
        self._admitted[about["chat"], about["id"]] = about
        for oldest in list(self._admitted)[:-MOST_KEPT]:
            self._admitted.pop(oldest, None)

    def note_turn(self, turn: Record, was_stopped: bool = False) -> None:
        record = {"key": digest(turn["conversation"]), "turn": turn, "stopped": was_stopped}
        self._store.save(FOLDER, record)

    def last_turn(self, conversation: Conversation) -> Record | None:
        return self._last(conversation).get("turn")

    def was_stopped(self, conversation: Conversation) -> bool:
        return bool(self._last(conversation).get("stopped"))

    def of_event(self, event: Any, conversation: Conversation) -> Record | None:
        """None for a message that only Hermes allows. A batch has the id of its first message."""
        if event is None:
            return None
        if is_resumption(event):
            cut_off = self.last_turn(conversation)
            return cut_off if cut_off and not cut_off["item"] else None
        first = self._admitted.get((str(event.source.chat_id), f"m{event.message_id}"))
        return first and self._with_rest_of_batch(first, event)

    def _with_rest_of_batch(self, first: Record, event: Any) -> Record:
        """So that a forward passes on all that Hermes has joined into this event."""
        texts, files = [first["text"]], list(first["files"])
        for later in list(self._admitted.values()):
            is_from_there = all(later[name] == first[name] for name in SAME_IN_BATCH)
            if not is_from_there or later["at"] <= first["at"]:
                continue
            words = later["text"].removeprefix(later.get("context", ""))
            has_its_files = later["files"] and len(files) < len(event.media_urls)
            if has_its_files or (words and not later["files"] and words in event.text):
                texts.append(words)
                files += later["files"]
        return first | {"text": "\n".join(filter(None, texts)), "files": files}

    def missing_context(self, event: Any, given: str) -> str:
        """What a person replies to, unless Hermes has `given` it all. It may cut or miss that."""
        about = self._admitted.get((str(event.source.chat_id), f"m{event.message_id}")) or {}
        context: str = about.get("context", "")
        is_given = all(line[2:] in given for line in context.splitlines() if line.startswith("> "))
        return "" if is_given else context

    def _last(self, conversation: Conversation) -> Record:
        return self._store.load(FOLDER, digest(conversation.name)) or {}
