// The current view. It is kept in the URL's fragment, which never reaches a server.

const TOKEN = "agentflow.token";

export const link = (route) => `#${new URLSearchParams(route)}`;
export const currentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function go(route) {
  location.hash = link(route);
}

/** Change the address, but not the view or the history. */
export function replaceRoute(route) {
  history.replaceState(null, "", link(route));
}

/** Move the token out of the address bar, where a screenshot would show it. */
export function takeToken() {
  const { token, ...route } = currentRoute();
  if (token) {
    sessionStorage.setItem(TOKEN, token);
    replaceRoute(route);
  }
  return sessionStorage.getItem(TOKEN);
}
