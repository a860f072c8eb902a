// Shows one run, read-only, where this tag stands:
//   <script src="ORIGIN/static/widget.js" data-run="ID" data-token="T"></script>
// data-theme="light" or "dark" overrides the reader's preference.

(async (script) => {
  const here = (path) => new URL(path, script.src).href;
  const host = document.createElement("agentflow-run");
  const root = host.attachShadow({ mode: "open" });
  root.append(
    Object.assign(document.createElement("link"), {
      rel: "stylesheet",
      href: here("css/run-view.css"),
    }),
  );
  if (script.dataset.theme) host.style.colorScheme = script.dataset.theme;
  // A tag that comes first in a file is put in the head, where nothing is shown.
  if (!document.head.contains(script)) script.after(host);
  else if (document.body) document.body.prepend(host);
  else addEventListener("DOMContentLoaded", () => document.body.prepend(host));

  const [{ Api }, { RunView }] = await Promise.all([
    import(here("lib/api.js")),
    import(here("views/run.js")),
  ]);
  const api = new Api(new URL(script.src).origin, script.dataset.token);
  root.append(new RunView(api, script.dataset.run, { readOnly: true }).element);
})(document.currentScript);
