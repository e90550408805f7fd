"""The four model APIs. Each reads a request in the chat completions form, and writes an answer.

An answer is a list of texts and tool calls.
"""

import json
import time
import uuid
from dataclasses import dataclass

from teamwire.testing.loopback import Response

MODEL_NAME = "fake-model"
USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


@dataclass
class ToolCall:
    name: str
    arguments: dict


def text_of(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or [])


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _stream(events):
    return Response(200, "".join(events).encode(), {"Content-Type": "text/event-stream"})


def _event(name, **fields):
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


class ChatCompletions:
    name = "chat"

    def messages(self, body):
        return body["messages"]

    def tools(self, body):
        return [tool["function"]["name"] for tool in body.get("tools") or []]

    def response(self, body, parts):
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        message = {"role": "assistant", "content": text}
        if calls:
            message["content"] = text or None
            message["tool_calls"] = [
                _chat_call(_new_id("call"), call.name, json.dumps(call.arguments))
                | {"index": index}
                for index, call in enumerate(calls)
            ]
        reason = "tool_calls" if calls else "stop"
        head = {"id": _new_id("chatcmpl"), "created": int(time.time()), "model": MODEL_NAME}
        usage = {
            "prompt_tokens": USAGE["input_tokens"],
            "completion_tokens": USAGE["output_tokens"],
            "total_tokens": USAGE["total_tokens"],
        }
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
            return Response(200, head | whole)
        head["object"] = "chat.completion.chunk"
        chunks = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
        ]
        events = [json.dumps(head | chunk) for chunk in chunks] + ["[DONE]"]
        return _stream(f"data: {event}\n\n" for event in events)


class Messages:
    """Anthropic's."""

    name = "messages"

    def messages(self, body):
        found = [{"role": "system", "content": text_of(body.get("system"))}]
        for message in body["messages"]:
            found += self._split(message["role"], message["content"])
        return found

    def _split(self, role, content):
        """Tool results travel in a user's message, where Claude Code adds reminders to them."""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        results = [
            {"role": "tool", "content": text_of(block.get("content"))}
            for block in blocks
            if block["type"] == "tool_result"
        ]
        calls = [
            _chat_call(block["id"], block["name"], json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if results and all(text.lstrip().startswith("<system-reminder>") for text in texts):
            return results
        message = {"role": role, "content": "".join(texts)}
        return [*results, message | {"tool_calls": calls} if calls else message]

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools") or []]

    def response(self, body, parts):
        blocks = [self._block(part) for part in parts]
        has_calls = any(isinstance(part, ToolCall) for part in parts)
        ending = {"stop_reason": "tool_use" if has_calls else "end_turn", "stop_sequence": None}
        usage = {name: USAGE[name] for name in ("input_tokens", "output_tokens")}
        head = {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "usage": usage,
        }
        if not body.get("stream"):
            return Response(200, head | ending | {"content": blocks})
        events = [_event("message_start", message=head | {"content": [], "stop_reason": None})]
        for index, block in enumerate(blocks):
            events += self._events_of(index, block)
        events += [_event("message_delta", delta=ending, usage=usage), _event("message_stop")]
        return _stream(events)

    def _block(self, part):
        if isinstance(part, str):
            return {"type": "text", "text": part}
        call = {"id": _new_id("toolu"), "name": part.name, "input": part.arguments}
        return {"type": "tool_use", **call}

    def _events_of(self, index, block):
        if block["type"] == "text":
            empty = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        return [
            _event("content_block_start", index=index, content_block=empty),
            _event("content_block_delta", index=index, delta=delta),
            _event("content_block_stop", index=index),
        ]


class Responses:
    """OpenAI's newer API, which Codex speaks."""

    name = "responses"

    def messages(self, body):
        found = [{"role": "system", "content": body.get("instructions") or ""}]
        items = body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type", "message")
            if kind == "message":
                role = "system" if item["role"] == "developer" else item["role"]
                found.append({"role": role, "content": text_of(item["content"])})
            elif kind == "function_call":
                call = _chat_call(item["call_id"], item["name"], item["arguments"])
                found.append({"role": "assistant", "content": "", "tool_calls": [call]})
            elif kind == "function_call_output":
                found.append({"role": "tool", "content": text_of(item["output"])})
        return found

    def tools(self, body):
        return list(self._namespaces(body))

    def _namespaces(self, body):
        """By each tool's name, the namespace that it is listed in, or None."""
        found = {}
        for entry in body.get("tools") or []:
            if entry["type"] == "namespace":
                found |= {tool["name"]: entry["name"] for tool in entry["tools"]}
            else:
                found[entry.get("name", entry["type"])] = None
        return found

    def response(self, body, parts):
        items = [self._item(part, self._namespaces(body)) for part in parts]
        head = {"id": _new_id("resp"), "object": "response", "model": body["model"]}
        whole = head | {"status": "completed", "output": items, "usage": USAGE}
        if not body.get("stream"):
            return Response(200, whole)
        opening = head | {"status": "in_progress", "output": []}
        events = [_event("response.created", response=opening)]
        for index, item in enumerate(items):
            events += self._events_of(index, item)
        return _stream([*events, _event("response.completed", response=whole)])

    def _item(self, part, namespaces):
        if isinstance(part, str):
            return {
                "type": "message",
                "id": _new_id("msg"),
                "status": "completed",
                "role": "assistant",
                "content": [{"type": "output_text", "text": part, "annotations": []}],
            }
        call = {
            "type": "function_call",
            "id": _new_id("fc"),
            "status": "completed",
            "call_id": _new_id("call"),
            "name": part.name,
            "arguments": json.dumps(part.arguments),
        }
        namespace = namespaces.get(part.name)
        return call | {"namespace": namespace} if namespace else call

    def _events_of(self, index, item):
        done = _event("response.output_item.done", output_index=index, item=item)
        if item["type"] != "message":
            return [done]
        place = {"item_id": item["id"], "output_index": index, "content_index": 0}
        return [
            _event("response.output_item.added", output_index=index, item=item | {"content": []}),
            _event("response.output_text.delta", delta=text_of(item["content"]), **place),
            done,
        ]


class Gemini:
    name = "gemini"

    def messages(self, body):
        instructions = body.get("systemInstruction", {}).get("parts")
        found = [{"role": "system", "content": text_of(instructions)}]
        for content in body["contents"]:
            role = "assistant" if content["role"] == "model" else "user"
            for part in content["parts"]:
                if result := part.get("functionResponse"):
                    found.append({"role": "tool", "content": json.dumps(result["response"])})
            if text := text_of(content["parts"]):
                found.append({"role": role, "content": text})
        return found

    def tools(self, body):
        groups = body.get("tools") or []
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def response(self, body, parts):
        written = [
            {"text": part}
            if isinstance(part, str)
            else {"functionCall": {"name": part.name, "args": part.arguments}}
            for part in parts
        ]
        whole = {
            "candidates": [
                {"content": {"role": "model", "parts": written}, "finishReason": "STOP"}
            ],
            "usageMetadata": {
                "promptTokenCount": USAGE["input_tokens"],
                "candidatesTokenCount": USAGE["output_tokens"],
                "totalTokenCount": USAGE["total_tokens"],
            },
        }
        if body.get("alt") != "sse":
            return Response(200, whole)
        return _stream([f"data: {json.dumps(whole)}\n\n"])


# By the end of a request's path. What comes before it is the client's own choice.
DIALECTS = {
    "/chat/completions": ChatCompletions(),
    "/v1/messages": Messages(),
    "/responses": Responses(),
    ":generateContent": Gemini(),
    ":streamGenerateContent": Gemini(),
}
