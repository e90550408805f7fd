// What OpenClaw's HTTP API lacks: a turn's mark on its commands, and its requests for permission.
// The listener posts {mark, answers} to /teamwire, and gets the requests that are still open.

import { json } from "node:stream/consumers";
import { createOperatorApprovalsGatewayClient } from "openclaw/plugin-sdk/gateway-runtime";

// One gateway may load this module several times.
const state = (globalThis[Symbol.for("teamwire")] ??= { mark: "", open: new Map() });

function noteApproval({ event, payload }) {
  const [kind, subject, change] = event.split(".");
  if (subject !== "approval") return;
  if (change === "requested") state.open.set(payload.id, { kind, request: payload.request });
  if (change === "resolved") state.open.delete(payload.id);
}

// With no such client, OpenClaw refuses at once whatever needs a person's approval.
async function connect(config) {
  const ready = Promise.withResolvers();
  const client = await createOperatorApprovalsGatewayClient({
    config,
    clientDisplayName: "Teamwire",
    onEvent: noteApproval,
    onHelloOk: ready.resolve,
  });
  client.start();
  await ready.promise;
  return client;
}

async function answer(client, id, isAllowed) {
  const approval = state.open.get(id);
  if (!state.open.delete(id)) return;
  const decision = isAllowed ? "allow-once" : "deny";
  // It fails if the request has just expired, which refuses it.
  await client.request(`${approval.kind}.approval.resolve`, { id, decision }).catch(() => {});
}

function inWords({ command, title, description }) {
  return command ? `run: ${command}` : [title, description].filter(Boolean).join(": ");
}

async function exchange(config, request, response) {
  const { mark, answers = {} } = await json(request);
  if (mark !== state.mark) state.open.clear();
  state.mark = mark;
  const client = await (state.client ??= connect(config));
  for (const [id, isAllowed] of Object.entries(answers)) await answer(client, id, isAllowed);
  const open = [...state.open].map(([id, approval]) => [id, inWords(approval.request)]);
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ requests: Object.fromEntries(open) }));
  return true;
}

export default {
  id: "teamwire",
  register(api) {
    api.on("resolve_exec_env", () => ({ TEAMWIRE_TURN: state.mark }));
    api.registerHttpRoute({
      path: "/teamwire",
      auth: "gateway",
      handler: (request, response) => exchange(api.config, request, response),
    });
  },
};
