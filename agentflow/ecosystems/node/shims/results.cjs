// Collects a runner's results without touching its own reporter, and writes them in Jest's format.
const { EventEmitter } = require("events");
const fs = require("fs");

const file = `${__dirname}/runner-${process.pid}.json`;
// It exists where only some files, or only some tests in them, are to run.
const selection = `${__dirname}/selection`;
const only = fs.existsSync(selection) ? JSON.parse(fs.readFileSync(selection, "utf8")) : null;
const isSelected = (path) => !only || only.files.includes(path);

const suites = new Map();
const report = () => JSON.stringify({ testResults: [...suites.values()] });

function suiteOf(name) {
  if (!suites.has(name)) suites.set(name, { name, assertionResults: [] });
  return suites.get(name);
}

function record(path, titles, status) {
  suiteOf(path).assertionResults.push({ ancestorTitles: titles.slice(0, -1), title: titles[titles.length - 1], status });
}

// Tests may replace these two, where they run in the runner's process.
const { writeFileSync, writeSync } = fs;
const saveOnExit = () => process.on("exit", () => writeFileSync(file, report()));

// Shows `listener` every event in this process, until it returns true. Unlike a runner's modules,
// its events are the same in all its versions.
function observe(listener) {
  const { emit } = EventEmitter.prototype;
  EventEmitter.prototype.emit = function (...event) {
    if (listener && listener(this, ...event)) {
      listener = null;
      if (EventEmitter.prototype.emit === observing) EventEmitter.prototype.emit = emit;
    }
    return emit.apply(this, event);
  };
  const observing = EventEmitter.prototype.emit;
}

function fromMocha(beforeTests) {
  observe((runner, event) => {
    if (event === "pre-require") beforeTests();
    if (event !== "start" || !runner.suite || !runner.runSuite) return false;
    beforeTests();
    if (only) keepSelected(runner.suite);
    for (const [name, status] of Object.entries({ pass: "passed", fail: "failed", pending: "skipped" })) {
      runner.on(name, (test) => {
        const path = test.file || (test.parent && test.parent.file) || "";
        record(path, test.titlePath ? test.titlePath() : [test.fullTitle()], status);
      });
    }
    let complete = false;
    runner.on("end", () => (complete = !(runner.failures && runner.suite.bail())));
    process.on("exit", () => complete || writeSync(2, "\nMocha left tests out.\n"));
    saveOnExit();
    return true;
  });
}

function keepSelected(suite) {
  suite.tests = suite.tests.filter((test) => isSelected(test.file) && RegExp(only.pattern).test(test.title));
  suite.suites.forEach(keepSelected);
}

// AVA's workers send it messages, to which it then adds the name of the file.
function fromAva() {
  const messages = [];
  observe((_, event, message) => void (event === "message" && message && message.ava && messages.push(message.ava)));
  process.on("exit", () => {
    const ended = new Map();
    for (const { type, testFile, title } of messages) {
      if (/^test-(passed|failed)$/.test(type)) ended.set(`${testFile} ${title}`, type.slice(5));
      if (/^(hook-failed|uncaught|unhandled|internal-error|missing-ava)/.test(type)) suiteOf(testFile).status = "failed";
    }
    // A test that never ended has timed out or crashed, unless another's failure stopped the run.
    const unended = [...ended.values()].includes("failed") ? null : "failed";
    for (const { type, testFile, title, skip, todo } of messages) {
      const status = skip || todo ? "skipped" : ended.get(`${testFile} ${title}`) || unended;
      if (type === "selected-test" && status) record(testFile, [title], status);
    }
    if (suites.size) writeFileSync(file, report());
  });
}

// tap gives each file a process of its own, and reads what that prints.
function fromTap() {
  observe((child, event) => {
    if (event !== "spawn" || !child.spawnargs || !child.stdout) return;
    const path = child.spawnargs.filter((word) => /^[^-].*\.[cm]?[jt]sx?$/.test(word)).pop();
    if (!path || path.includes("node_modules/")) return;
    const chunks = [];
    child.stdout.on("data", (chunk) => chunks.push(Buffer.from(chunk)));
    child.on("close", (code) => {
      const name = require("path").resolve(path);
      if (!suites.size) saveOnExit();
      suiteOf(name).status = code === 0 ? "passed" : "failed";
      for (const [titles, status] of readTap(String(Buffer.concat(chunks)))) record(name, titles, status);
    });
  });
}

// A subtest is a test. Assertions have no lasting names, so those outside any subtest count as one.
function readTap(text) {
  const levels = [[]];
  let script, inner = 0;
  for (const line of text.replace(/^( +)---\n[^]*?^\1\.\.\.$/gm, "").split("\n")) {
    const [, indent, not, title, directive] =
      /^((?: {4})*)(?:1\.\.\d+.*|(not )?ok\b ?\d*(?: -)? ?(.*?)(?: # (skip|todo|time=).*| \{)?)$/i.exec(line) || [];
    if (indent === undefined) continue;
    const depth = indent.length / 4;
    const status = /skip|todo/i.test(directive) ? "skipped" : not ? "failed" : "passed";
    while (levels.length <= depth) levels.push([]);
    if (title !== undefined && (inner > depth || status === "skipped")) {
      const inside = levels.splice(depth + 1).flat().map(([titles, each]) => [[title, ...titles], each]);
      levels[depth].push(...inside, [[title], status]);
    } else if (title !== undefined && !depth && script !== "failed") script = status;
    inner = depth;
  }
  return script ? [...levels[0], [["script"], script]] : levels[0];
}

// This module is also a reporter for `node --test`.
module.exports = async function* (events) {
  const above = {};
  for await (const { type, data } of events) {
    if (!data || !data.file) continue;
    const titles = (above[data.file] = above[data.file] || []);
    if (type === "test:start") titles[data.nesting] = data.name;
    if (type !== "test:pass" && type !== "test:fail") continue;
    const status = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    if (data.file === data.name || data.file.endsWith(`/${data.name}`)) {
      if (!isSelected(data.file)) continue; // It was ended before it ran.
      suiteOf(data.file).status = status;
      // A script without test() calls is one test.
      if (status === "passed") record(data.file, ["script"], status);
    } else if (!data.details || data.details.type !== "suite") {
      record(data.file, [...titles.slice(0, data.nesting), data.name], status);
    }
  }
  yield report();
};
Object.assign(module.exports, { file, only, isSelected, fromMocha, fromAva, fromTap });
