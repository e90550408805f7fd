"""Orders to the whole team: a person's /team command, and the operator's signed one."""

import re
from typing import NamedTuple

from teamwire.protocol.addressing import Incoming, in_ascii
from teamwire.protocol.cancelling import TASK_ID
from teamwire.protocol.envelope import MENTION, read_envelope
from teamwire.protocol.homes import task_begun_by
from teamwire.protocol.records import Envelope, Kind, Status

# A tap on a command sends only its first word, so `/team_cancel_ID` is `/team cancel ID`.
COMMAND_START = re.compile(
    rf"\s*+(?:{MENTION}[\s,:]*+)*+[/!]team(?:_([a-z]+)(?:_((?a:\w+)))?)?(?:@(?a:\w++))?"
    r"(?=\s+\w|[^\W\x00-\x7f]|[\s.!]*+$)",
    re.I,
)
COMMAND_WORD = r"(?a:\w+)|[^\W\x00-\x7f]+"  # Chinese and Japanese put no blank before an id
OTHER_WORDS_FOR = {
    "pause": "stop 暂停 暫停 停止 一時停止 пауза стоп",
    "resume": "继续 繼續 恢复 再開 продолжить",
    "cancel": "取消 取消任务 取消任務 キャンセル отмена отменить",
    "status": "状态 狀態 状況 статус",
}
VERBS = {word: verb for verb, words in OTHER_WORDS_FOR.items() for word in words.split()}
WORDS_FOR_TASK = "task this that it 任务 任務 タスク задачу"


class Order(NamedTuple):
    verb: str
    subject: str = ""  # what `release` frees, or `cancel` ends


def order_in(message: Incoming) -> Order | None:
    """What a person orders: by a /team command, or by replying to the notice of a hold."""
    text = in_ascii(message.text)
    if command := COMMAND_START.match(text):
        following = re.findall(COMMAND_WORD, text[command.end() :][:200])
        verb, *rest = [word.lower() for word in (*command.groups(), *following) if word] or ["help"]
        verb = VERBS.get(verb, verb)
        if verb == "cancel":
            return Order(verb, _task_named(rest) or _task_replied_to(message))
        return Order(verb)
    quoted = read_envelope(message.quoted)
    if quoted and tells_of_hold(quoted):
        return Order("release", quoted.task)
    return None


def _task_named(words: list[str]) -> str:
    """Whatever else follows is taken for a name too, so that it is refused and cancels nothing."""
    return next((word[:32] for word in words if word not in WORDS_FOR_TASK.split()), "")


def _task_replied_to(message: Incoming) -> str:
    if message.replies_to_person:
        return task_begun_by(message._replace(id=message.replies_to_person))
    return task_of(message.quoted)


def task_of(post: str) -> str:
    """The task of an agent's post: by its header, or by the last line of a card or a question."""
    if envelope := read_envelope(post):
        return envelope.task if re.fullmatch(TASK_ID, envelope.task) else ""
    named = re.findall(rf"\btask ({TASK_ID})\b", post.rstrip().rpartition("\n")[2], re.I)
    return named[-1] if named else ""


def tells_of_hold(envelope: Envelope) -> bool:
    return envelope.kind == Kind.NOTICE and envelope.status == Status.HELD


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that an order comes from the operator, the only other holder of this agent's token."""
    import hmac  # slow to import, and seldom needed

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]


def is_signed(control: Envelope, token: str) -> bool:
    return bool(token) and signature(token, control.status, control.id) in control.text
