// Loaded into each Node process of a check. Has the test runner also write a report beside this file.
const report = `${__dirname}/runner-${process.pid}.json`;
const [, program = "", ...given] = process.argv;
const has = (option) => given.some((argument) => argument.startsWith(option));

// Set where only some files, or only some tests in them, are to run.
const only = JSON.parse(process.env.AGENTFLOW_ONLY ?? "null");
const isSelected = (path) => !only || only.files.some((file) => path.endsWith(`/${file}`));

function ask(...options) {
  if (only?.pattern) options.push(`--testNamePattern=${only.pattern}`);
  options.push(...(only?.files ?? []).map((file) => file.split("/").pop()));
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
  // A runner that one of the tests starts is not ours.
  process.env.AGENTFLOW_REPORTING = "1";
}

// `node --test` gives each file a process of its own.
if (only && process.env.NODE_TEST_CONTEXT) {
  if (!isSelected(program)) process.exit(0);
  delete process.env.AGENTFLOW_ONLY;
}

if (!process.env.AGENTFLOW_REPORTING && !has("--outputFile")) {
  if (/\/jest(\.js)?$/.test(program) && !has("--json")) {
    // Jest reads its arguments at once, and may then run tests that read them too.
    const asGiven = [...process.argv];
    ask("--json", `--outputFile=${report}`);
    setImmediate(() => process.argv.splice(0, Infinity, ...asGiven));
  } else if (/\/vitest(\.mjs)?$/.test(program)) {
    const usual = has("--reporter") ? [] : ["--reporter=default"];
    ask(...usual, "--reporter=json", `--outputFile.json=${report}`);
  }
}

// A reporter for `node --test` that writes Jest's format.
module.exports = async function* (events) {
  const files = new Map();
  for await (const { type, data } of events) {
    if (!data?.file) continue;
    if (!files.has(data.file)) files.set(data.file, { name: data.file, above: [], assertionResults: [] });
    const file = files.get(data.file);
    if (type === "test:start") file.above[data.nesting] = data.name;
    if (type !== "test:pass" && type !== "test:fail") continue;
    const status = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    if (data.file === data.name || data.file.endsWith(`/${data.name}`)) {
      if (!isSelected(data.file)) continue; // It was ended above, before it ran.
      file.status = status;
      // A script without test() calls is one test.
      if (status === "passed") file.assertionResults.push({ ancestorTitles: [], title: "script", status });
    } else if (data.details?.type !== "suite") {
      file.assertionResults.push({ ancestorTitles: file.above.slice(0, data.nesting), title: data.name, status });
    }
  }
  yield JSON.stringify({ testResults: [...files.values()] });
};
