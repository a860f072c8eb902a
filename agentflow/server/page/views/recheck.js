// Notices that the user has changed a file outside the page.

const RECHECK_MILLISECONDS = 2000;

/** Call `refresh` when the window gets the focus, and now and then while there is a fault. */
export function recheck(element, hasFault, refresh) {
  const leaving = new AbortController();
  let working = false;
  const again = async (wanted) => {
    if (!element.isConnected) {
      leaving.abort();
      return clearInterval(timer);
    }
    if (!wanted || working || document.hidden) return;
    working = true;
    await refresh().finally(() => (working = false));
  };
  const timer = setInterval(() => again(hasFault()), RECHECK_MILLISECONDS);
  addEventListener("focus", () => again(true), { signal: leaving.signal });
}

/** Redraw a form, and give the focus back to the control of the same name. */
export function keepingFocus(form, draw) {
  const { name, value, type, selectionStart, selectionEnd } = document.activeElement;
  const hadFocus = form.contains(document.activeElement);
  draw();
  if (!hadFocus || !name) return;
  const same = [...form.querySelectorAll("[name]")].find(
    (one) => one.name === name && (!["radio", "checkbox"].includes(type) || one.value === value),
  );
  same?.focus({ preventScroll: true });
  if (selectionStart != null) same?.setSelectionRange(selectionStart, selectionEnd);
}
