// What OpenClaw's HTTP API lacks: a turn's marks on its commands, and its requests for permission.
// The listener posts {run, answers} to /teamwire, and gets the requests that are still open.

import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { createOperatorApprovalsGatewayClient } from "openclaw/plugin-sdk/gateway-runtime";

const LONGEST_WAIT_MS = 600_000; // the listener hangs up long before
const BETWEEN_TURNS = { asks: "all" };

// One gateway may load this module several times.
const state = (globalThis[Symbol.for("teamwire")] ??= {
  run: BETWEEN_TURNS,
  open: new Map(),
  toolCalls: 0,
});

// A command that OpenClaw, by default, would run outside a sandbox with no question.
async function askBeforeCommand({ toolName, toolKind, params }) {
  state.toolCalls += 1;
  const { asks } = state.run;
  if (toolName !== "exec" || toolKind === "code_mode_exec") return;
  if (asks !== "all" && !(asks === "elevated" && params.elevated)) return;
  const { promise, resolve } = Promise.withResolvers();
  const { command, workdir, env } = params;
  const details = workdir || env ? `\nwith ${JSON.stringify({ workdir, env })}` : "";
  state.open.set(randomUUID(), { command: command + details, answer: resolve });
  if (!(await promise)) return { block: true, blockReason: "The person did not allow that." };
}

// What OpenClaw asks by itself, as the user's settings or another plugin want.
function noteApproval({ event, payload }) {
  const [kind, subject, change] = event.split(".");
  if (subject !== "approval") return;
  const { id, request } = payload;
  if (change === "resolved") state.open.delete(id);
  if (change !== "requested") return;
  const answer = async (isAllowed) => {
    const decision = isAllowed ? "allow-once" : "deny";
    // It fails if the request has just expired, which refuses it.
    await (await state.client).request(`${kind}.approval.resolve`, { id, decision }).catch(() => {});
  };
  const what = [request.title, request.description].filter(Boolean).join(": ");
  state.open.set(id, { command: request.command, what, answer });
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

async function exchange(config, request, response) {
  const { run = BETWEEN_TURNS, answers = {} } = await json(request);
  await (state.client ??= connect(config));
  for (const [id, open] of [...state.open]) {
    const isStale = run.id !== state.run.id;
    if (!isStale && !(id in answers)) continue;
    state.open.delete(id);
    await open.answer(!isStale && answers[id]);
  }
  state.run = run;
  const requests = Object.fromEntries(state.open);
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ requests, toolCalls: state.toolCalls }));
  return true;
}

export default {
  id: "teamwire",
  register(api) {
    api.on("before_tool_call", askBeforeCommand, { timeoutMs: LONGEST_WAIT_MS });
    api.on("resolve_exec_env", () => state.run.marks);
    api.registerHttpRoute({
      path: "/teamwire",
      auth: "gateway",
      handler: (request, response) => exchange(api.config, request, response),
    });
  },
};
