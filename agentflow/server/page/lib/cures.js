// The engine's messages name commands and options. On the page, they name its own controls.

const COMMANDS = {
  apply: "Apply",
  deploy: "Follow up",
  drop: "Drop",
  pr: "Pull request",
  rebase: "Rebase",
  resume: "Resume",
  retry: "Retry",
};
const COMMAND = `\`agentflow (${Object.keys(COMMANDS).join("|")})\\b[^\`]*\``;
const MORE = "under “More settings”";

// Each has words around the option, since a message may quote `prettier --check` too.
const REWORDINGS = [
  [/`agentflow apply \S+ --no-check` applies/g, "Without “Run the check first”, Apply takes"],
  [/Start one with `agentflow deploy[^`]*`/g, "Start one with “New run”"],
  [/ in a follow-up: `agentflow deploy[^`]*`/g, " in a follow-up"],
  [/`agentflow drop \S+ (\S+)`/g, "“Drop” on $1"],
  [new RegExp(`\\b([Rr])un (?=${COMMAND})`, "g"), (_, r) => (r === "R" ? "Use " : "use ")],
  [new RegExp(COMMAND, "g"), (_, command) => `“${COMMANDS[command]}”`],
  [/`(apply|retry)`/g, (_, command) => `“${COMMANDS[command]}”`],
  [/`agentflow status` lists them\./g, "Choose one from the list of runs."],
  [/ ?See `agentflow status`\./g, ""],
  [/see `agentflow logs`/g, "see the Checks tab"],
  [/Run it with `agentflow run [^`]*`/g, "Choose it under “New run”"],
  [/Watch it with `agentflow logs[^`]*`, or stop it first/g, "Wait for it, or cancel it"],
  [/ ?`agentflow demo` needs no key\./g, ""],
  [/\b[Rr]un `agentflow trust[^`]*`(?! in a terminal)/g, "$& in a terminal"],
  [/a higher --max-(cost|token)s?\./g, "a higher $1 limit."],
  [/--max-cost(?= needs| cannot| does)/g, "the cost limit"],
  [/--max-tokens(?= has| and|\.)/g, "the token limit"],
  [/See --(max-rounds|include-uncommitted)\./g, (_, name) => `See ${setting(name)}.`],
  [/, or raise --max-runs\./g, "."],
  [/With --timeout 0 it waits/g, "With a time limit of 0 it waits"],
  [/with --setup and --check\. Then start a new run\./g, `when you retry, ${MORE}.`],
  [/that works with --(check|setup)\./g, `that works, ${MORE} of a retry or a follow-up.`],
  [/that --setup or the/g, "that the setup or the"],
  [/choose another with --model\./g, "choose another model when you resume."],
  [/add --model (\S+) \(or set AGENTFLOW_MODEL to that\)/g, "set AGENTFLOW_MODEL=$1 in .env"],
  [/with --model PROVIDER:NAME/g, "with AGENTFLOW_MODEL=PROVIDER:NAME there"],
  [/Name another with --onto\./g, "Name another branch or commit."],
  [/, or name a new one with --branch\./g, ", or give the follow-up a new branch."],
  [/name with --branch\./g, "branch."],
  [/`--continue (\S+)` adds/g, "A follow-up of $1 adds"],
  [/Leave out --continue\./g, "Start a new run."],
  [/Use --continue --from-pr\./g, "Use “Follow up” on its run."],
  [/, as in -t ("[^"]*")/g, ", as in $1"],
  [/Give it one with -t "TASK"\./g, "Type one."],
  [/Give it (to `agentflow run` as --inputs '.*?'\.|with --inputs\.)/g, "Fill it in."],
  [/or use `--memory local`/g, `or set ${setting("memory")} to local`],
  [/pass --no-sandbox to run/g, "start the dashboard with no sandbox to run"],
  [/ --no-sandbox runs with all your rights\./g, ""],
  [/start from `agentflow templates`/g, "add roles from the catalogue"],
];

function setting(option) {
  return `\`${option.replaceAll("-", "_")}\` in agentflow.yaml`;
}

export function forPage(message) {
  return REWORDINGS.reduce((text, [phrase, words]) => text.replace(phrase, words), message);
}

/** The text of an error that the server has sent. */
export const explain = ({ error, cure }) => forPage([error, cure].filter(Boolean).join(" "));
