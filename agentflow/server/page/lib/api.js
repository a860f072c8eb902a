// The HTTP API, as the page and the widget call it.

import { explain } from "./cures.js";

class ApiError extends Error {
  /** `status` is 0 if the server gave no answer. */
  constructor(status, body) {
    super(explain(body));
    this.status = status;
  }
}

export class Api {
  #root;
  #token;

  constructor(origin, token) {
    this.#root = `${origin}/api/v1`;
    this.#token = token;
  }

  async get(path) {
    return (await this.#request(path, {})).json();
  }

  async send(path, body = {}, method = "POST") {
    return (await this.#request(path, withJson(body, method))).json();
  }

  /** The messages of a stream of server-sent events. EventSource cannot send a token. */
  async *stream(path, { after = 0, body, signal }) {
    const options = body ? withJson(body, "POST") : { headers: { "Last-Event-ID": after } };
    const response = await this.#request(path, { ...options, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (unfinished + chunk.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
    }
  }

  async #request(path, options) {
    const headers = { ...options.headers, Authorization: `Bearer ${this.#token}` };
    const response = await fetch(this.#root + path, { ...options, headers }).catch((error) => {
      if (options.signal?.aborted) throw error;
      const cure = "Check that agentflow is still serving.";
      throw new ApiError(0, { error: "The server does not answer.", cure });
    });
    if (response.ok) return response;
    const body = await response.json().catch(() => ({}));
    throw new ApiError(response.status, {
      error: `The server answered ${response.status}.`,
      ...body,
    });
  }
}

function withJson(body, method) {
  return { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
}

export const runPath = (run) => `/runs/${encodeURIComponent(run)}`;
