// Loaded into each Node process of a check, down to the test runner, which it asks for results.
const fs = require("fs");
const path = require("path");
const results = require("./results.cjs");

const { env, argv } = process;
// Before version 15, nyc starts each program through a wrapper, which takes Node's options too.
const wrapped = /node-spawn-wrap-/.test(argv[1]) && argv.slice(2).find((one) => /^\/.*node_modules\//.test(one));
const given = wrapped || argv[1] || "";
const program = fs.existsSync(given) ? fs.realpathSync(given) : given;
const [, owner] = /.*\/node_modules\/([^/]+)\//.exec(program) || [];
const has = (option) => argv.slice(2).some((argument) => argument.startsWith(option));
const { only } = results;

// Tests get the variables that they would have without us, and a runner that they start is theirs.
function leave() {
  const ours = __filename.replace(/\W/g, "\\$&");
  const rest = (env.NODE_OPTIONS || "").replace(RegExp(`"?--require"?[ =]"?${ours}"? ?`, "g"), "");
  if (rest.trim()) env.NODE_OPTIONS = rest.trim();
  else delete env.NODE_OPTIONS;
  // Newer versions of `node --test` turn that variable into arguments.
  process.execArgv = process.execArgv.filter((argument) => argument !== `--require=${__filename}`);
  if (env.PATH) env.PATH = env.PATH.split(":").filter((folder) => folder !== __dirname).join(":");
}

function add(...options) {
  const end = argv.indexOf("--");
  argv.splice(end < 0 ? argv.length : end, 0, ...options);
}

function dropWatch(option = /^(--watch|-w)(=true)?$/) {
  argv.push(...argv.splice(2).filter((argument) => !option.test(argument)));
}

// For Jest and Vitest.
function selectTests() {
  if (!only) return;
  if (only.pattern) add(`--testNamePattern=${only.pattern}`);
  if (!has("--passWithNoTests")) add("--passWithNoTests"); // They may be another package's.
  add(...only.files.map((file) => path.basename(file)));
}

// For AVA and tap, which would run these beside any that the script names.
function selectFiles() {
  if (!only || !argv.slice(2).every((argument) => argument.startsWith("-"))) return;
  add(...only.files.map((file) => path.relative(".", file)).filter((file) => !/^\.\./.test(file)));
}

function jest() {
  leave();
  dropWatch(/^--watch(All)?(=true)?$/);
  if (has("--outputFile") || has("--json")) return;
  // Jest reads its arguments as it loads, and may then run tests that read them too.
  const asGiven = [...argv];
  add("--json", `--outputFile=${results.file}`);
  selectTests();
  const timer = setInterval(() => {
    if (!require.cache[program] || !require.cache[program].loaded) return; // A loader can delay it.
    argv.splice(0, Infinity, ...asGiven);
    clearInterval(timer);
  }).unref();
}

function vitest() {
  leave();
  dropWatch();
  if (["watch", "dev"].includes(argv[2])) argv[2] = "run";
  if (!has("--run")) add("--run");
  if (has("--outputFile")) return;
  if (!has("--reporter")) add("--reporter=default");
  add("--reporter=json", `--outputFile.json=${results.file}`);
  selectTests();
}

function mocha() {
  dropWatch();
  results.fromMocha(leave); // It may first start itself again, with options for Node.
}

function ava() {
  leave();
  dropWatch();
  selectFiles();
  results.fromAva();
}

function tap() {
  dropWatch();
  selectFiles();
  results.fromTap(); // It may start itself again under nyc, so each test file leaves by itself.
}

const runners = { jest, "jest-cli": jest, vitest, mocha, ava, tap, tape: leave, uvu: leave, jasmine: leave };
// A file such as scripts/test.js is no test: it starts the runner.
const testFile = /^(?!scripts?\/)((.*\/)?(tests?|specs?|__tests__)\/|(.*[/._-])?(tests?|spec)\.\w+$)/;

if (!require("worker_threads").isMainThread) {
  // The main thread has decided.
} else if (env.NODE_TEST_CONTEXT || env.TAP_CHILD_ID) {
  // `node --test` gives each file a process of its own.
  if (env.NODE_TEST_CONTEXT && !results.isSelected(program)) process.exit(0);
  leave();
} else if (Object.keys(runners).includes(owner)) {
  runners[owner]();
} else if (program.endsWith("/react-scripts/scripts/test.js")) {
  jest();
} else if (owner === "tsx" || /\/yarn(pkg|-[^/]+)?(\.c?js)?$/.test(program)) {
  process.execPath = `${__dirname}/node`; // They start this one, and not the one on PATH.
} else if (!owner && testFile.test(path.relative(".", program || "."))) {
  leave();
}
