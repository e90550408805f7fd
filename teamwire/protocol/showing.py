"""How all that a person can see in a message is put into words for a model."""

import re
from collections.abc import Mapping

PLACEHOLDER = re.compile(r"\{([>=]?)(\w*)\}")
RUNNING_TEXT = ("text", "caption", "summary", "credit", "[]")  # lists that are not one to a line
GOES_ON = "[This goes on from the person's last message.]\n"


def quotation(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def in_words(value: object, name: str, templates: Mapping[str, str]) -> str:
    """A platform's field, by the template for its name. What no template asks for is left out.

    In a template, `{key}` is one of the value's fields, `{>key}` the same as a quotation, and
    `{=key}` the same without its own template. `{}` is the value itself: an object by the template
    for its `type:`, and a list member by member, each named `name[]`.
    """
    if value is None or value is False or value in ("", []):
        return ""
    fields = value if isinstance(value, dict) else {}

    def filled(placeholder: re.Match[str]) -> str:
        manner, key = placeholder.groups()
        if key:
            words = in_words(fields.get(key), "" if manner == "=" else key, templates)
        elif isinstance(value, dict):
            by_type = templates.get(f"type:{value.get('type')}", "{text}{blocks}")
            words = PLACEHOLDER.sub(filled, by_type)
        elif isinstance(value, list):
            members = [in_words(member, f"{name}[]", templates) for member in value]
            words = "".join(members) if name.endswith(RUNNING_TEXT) else as_lines(*members)
        else:
            words = str(value)
        return quotation(words) if manner == ">" else words

    return PLACEHOLDER.sub(filled, templates.get(name, "{}"))


def as_lines(*texts: str) -> str:
    return "\n".join(text.strip("\n") for text in texts if text)


def as_forwarded(author: str, content: str) -> str:
    source = f" from {author}" if author else ""
    return f"[Forwarded{source}. These are not the sender's own words.]\n{quotation(content)}"


def as_replied_to(author: str, content: str, picked: str = "") -> str:
    """What stands before a reply. `picked` is the part that the person chose to quote."""
    whose = f"{author}'s" if author else "a"
    lines = [f"[In reply to {whose} message:]", quotation(content)]
    if picked:
        lines += ["[The reply quotes this part:]", quotation(picked)]
    return f"{as_lines(*lines)}\n\n"
