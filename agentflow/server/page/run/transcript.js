// What one task, or the supervisor, said, did and was told.

import { forPage } from "../lib/cures.js";
import { count } from "../lib/format.js";

const NOTICE_TITLES = {
  note: "Note from a teammate",
  user: "Your message was read",
  collision: "Collision ahead",
  merged: "A teammate's work merged",
};

/** An entry's `version` grows when it changes. It is `open` while more is to come. */
export class Transcript {
  entries = [];
  checks = [];
  notices = [];
  lastCalls = new Map(); // The entry of each tool's latest call, by the tool's name.
  #reply = null;
  #open = new Map();

  apply(event) {
    const { at } = event;
    switch (event.type) {
      case "ModelStarted":
        return this.#reply && change(this.#reply, { text: "" });
      case "TextStreamed":
        this.#reply ??= this.#add({ kind: "reply", text: "", open: true, at });
        return change(this.#reply, { text: this.#reply.text + event.text });
      case "ModelReplied":
        return this.#finishReply(event.text, at);
      case "ToolStarted":
      case "CheckStarted":
        return this.#begin(event, at);
      case "ToolFinished":
      case "CheckFinished":
        return this.#finish(event, at);
      case "NotePosted":
        if (event.to) return this.#add({ kind: "user", text: event.text, at });
        break;
      case "TaskFinished":
        this.close();
    }
    const notice = noticeOf(event);
    if (notice) this.notices.push(this.#add({ kind: "notice", ...notice, at }));
  }

  /** Nothing that is under way will finish. */
  close() {
    for (const entry of [this.#reply, ...this.#open.values()]) {
      if (entry) change(entry, { open: false });
    }
    this.#reply = null;
    this.#open.clear();
  }

  #add(fields) {
    const entry = { ...fields, version: 0 };
    this.entries.push(entry);
    return entry;
  }

  #finishReply(text, at) {
    if (this.#reply) change(this.#reply, { text, open: false });
    else if (text.trim()) this.#add({ kind: "reply", text, at });
    this.#reply = null;
  }

  #begin(event, at) {
    const kind = event.type.startsWith("Tool") ? "tool" : "check";
    const entry = this.#add({ kind, start: event, end: null, open: true, at });
    if (kind === "check") this.checks.push(entry);
    else this.lastCalls.set(event.name, entry);
    this.#open.set(stepKey(event), entry);
    return entry;
  }

  #finish(event, at) {
    change(this.#open.get(stepKey(event)) ?? this.#begin(event, at), { end: event, open: false });
    this.#open.delete(stepKey(event));
  }
}

/** The same for the event that starts a tool call or a check, and the one that ends it. */
export const stepKey = (event) => event.call ?? `${event.kind} ${event.tasks} ${event.command}`;

function change(entry, fields) {
  Object.assign(entry, fields, { version: entry.version + 1 });
}

function noticeOf(event) {
  switch (event.type) {
    case "Remark":
      return { title: forPage(event.text), tone: event.level === "warning" ? "waiting" : null };
    case "SetupDecided":
      return {
        title: event.remembered ? "Using the setup of an earlier run" : "Looked into the setup",
        text: event.note,
        output: [event.setup, event.check].filter(Boolean).join("\n"),
      };
    case "NoticeSent":
      return {
        title: NOTICE_TITLES[event.kind],
        text: event.text,
        tone: event.kind === "collision" ? "waiting" : null,
      };
    case "NotePosted":
      return { title: "Left a note for the team", text: event.text };
    case "TaskSentBack":
      return { title: `Sent back: ${event.reason}`, output: event.evidence, tone: "waiting" };
    case "TasksAdded":
      return { title: `Added ${count(event.tasks.length, "task")}`, text: outline(event) };
    case "HistoryCompacted":
      return { title: `Summarised ${count(event.messages, "earlier message")}` };
    case "ApprovalAsked":
      return {
        title: event.assumption ? "Asked you" : "Asked for approval",
        output: event.subject,
        tone: "waiting",
      };
    case "ApprovalAnswered":
      return { title: answerTitle(event), text: event.text || event.reason };
    case "RunResumed":
      return { title: "The run was resumed" };
    case "PullRequestOpened":
      return {
        title: `${event.updated ? "Updated" : "Opened"} the pull request`,
        text: event.address,
      };
    case "TaskFinished":
      return {
        title: `Task ${event.status}`,
        tone: event.status,
        output: event.status === "failed" && event.summary,
      };
  }
}

function outline({ tasks, notes }) {
  return [
    notes,
    "",
    ...tasks.map((task) => `- \`${task.id}\` ${task.goal.split("\n", 1)[0]}`),
  ].join("\n");
}

function answerTitle({ granted, text, reason, withdrawn }) {
  if (reason) return "No answer came";
  if (withdrawn) return "The question was withdrawn";
  return text ? "You answered" : granted ? "Approved" : "Declined";
}
