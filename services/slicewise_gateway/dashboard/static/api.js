// Asks the gateway for what has changed.

import { token } from "./session.js";

const TIMEOUT_MS = 15_000;
let clockAheadMs = 0;

class HttpError extends Error {
  constructor(status, detail) {
    super(typeof detail === "string" ? detail : `the gateway answered ${status}`);
    this.status = status;
  }
}

/** By the gateway's clock, since the browser's may be wrong. */
export function nowS() {
  return (Date.now() + clockAheadMs) / 1000;
}

/** The `earlier` answer is given back if nothing has changed. */
async function get(path, earlier) {
  const headers = {};
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`v1/dashboard/${path}`, { headers, signal, cache: "no-store" });
  const aheadMs = Date.parse(response.headers.get("Date")) - Date.now();
  if (Math.abs(aheadMs - clockAheadMs) > 3000) clockAheadMs = aheadMs;
  const text = await response.text();
  if (!response.ok) throw new HttpError(response.status, detail(text));
  return earlier?.text === text ? earlier : { text, body: JSON.parse(text) };
}

/** A source of data for a view: it takes its last answer, and gives the next. */
export function source(path) {
  return (earlier) => get(path, earlier);
}

/** Every node, by key. Only those that changed are sent. */
export async function nodesSource(earlier) {
  const { body } = await get(earlier ? `nodes?since=${earlier.cursor}` : "nodes");
  const changes = Object.entries(body.nodes);
  if (!body.whole && !changes.length) return earlier;
  const nodes = new Map(body.whole ? [] : earlier.body);
  for (const [key, node] of changes) node ? nodes.set(key, node) : nodes.delete(key);
  return { cursor: body.cursor, body: nodes };
}

function detail(text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return null;
  }
}
