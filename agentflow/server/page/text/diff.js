// The lines of one file's patch, as rows with their numbers.

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;

/** Returns a function that parses each page of the patch in turn. */
export function patchParser() {
  let [before, after] = [0, 0];
  const parse = (line) => {
    const hunk = line.match(HUNK);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk || line.startsWith("\\")) return { kind: "hunk", text: line };
    const [sign, text] = [line[0], line.slice(1)];
    if (sign === "+") return { kind: "added", sign, text, after: after++ };
    if (sign === "-") return { kind: "removed", sign, text, before: before++ };
    return { kind: "same", text, before: before++, after: after++ };
  };
  return (lines) => lines.map(parse);
}
