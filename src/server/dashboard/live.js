// Keeping a part of the page in step with one route.

import { element, show } from "./dom.js";

const TIMEOUT_MS = 30_000;
/** A page that is left open takes at most about this share of the server's time for one route. */
const SHARE = 0.05;

/**
 * @template Reply
 * @param {object} panel
 * @param {Element} panel.place
 * @param {() => string | null} panel.route Below `api/v1/`. With none, the place is empty.
 * @param {(reply: Reply) => Node[]} panel.draw
 * @param {number} [panel.everyMs]
 * @param {(isAnswered: boolean) => void} [panel.onOutcome]
 * @returns {() => void} Brings it up to date now.
 */
export function keepLive({ place, route, draw, everyMs = 2000, onOutcome }) {
  let latest = new AbortController();
  let timer = 0;
  let shownRoute = "";

  async function update() {
    latest.abort();
    latest = new AbortController();
    const { signal } = latest;
    clearTimeout(timer);
    const wanted = route();
    if (!wanted) return show(place, []);
    if (document.hidden && shownRoute) return;
    const began = performance.now();
    const outcome = await ask(wanted, signal);
    if (signal.aborted) return;
    timer = setTimeout(update, Math.min(TIMEOUT_MS, Math.max(everyMs, (performance.now() - began) / SHARE)));
    onOutcome?.(outcome !== null);
    // What was last known stays in view while the server is away.
    place.classList.toggle("stale", outcome === null);
    if (outcome === null) return;
    shownRoute = wanted;
    show(place, outcome.ok ? draw(outcome.body) : [element("p", { class: "alarm" }, outcome.body.message)]);
  }

  document.addEventListener("visibilitychange", update);
  update();
  return update;
}

/** Gives null if the server does not answer. @param {string} route @param {AbortSignal} signal */
async function ask(route, signal) {
  // Relative to the page, for proxies; but without its user and password, which fetch refuses.
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  try {
    const reply = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
    return { ok: reply.ok, body: await reply.json() };
  } catch {
    return null;
  }
}
