// Sets htmx up to update parts of a page in place, so that scroll positions, focus and open details survive.
// The content security policy forbids eval, and so `hx-on`, `js:` values and the filters of `hx-trigger`.
import htmx from "../vendor/htmx-4.0.2/htmx.esm.min.js";

Object.assign(htmx.config, { defaultSwap: "innerMorph", history: false });
htmx.config.morphIgnore.push("open");

export { htmx };
/** Make `target` hold the HTML `text`. */
export const patch = (target, text) => htmx.swap({ sourceElement: target, target, text });

// While the user has text selected in a part, its update waits.
const waiting = new Map();
htmx.on("htmx:before:swap", (event) => {
  const { target, text } = event.detail.ctx;
  if (getSelection().isCollapsed || !getSelection().containsNode(target, true)) return waiting.delete(target);
  waiting.set(target, text);
  event.preventDefault();
});
htmx.on("selectionchange", () => waiting.forEach((text, target) => patch(target, text)));

htmx.on("htmx:config:request", (event) => {
  if (document.hidden) event.preventDefault();
  // A redirect leads to the sign-in page, which is no part of this one.
  event.detail.ctx.fetch = (url, request) => fetch(url, { ...request, redirect: "error", cache: "no-store" }).catch(() => Response.error());
});
htmx.on("htmx:before:response", (event) => {
  const { ok, status } = event.detail.ctx.response.raw;
  (event.target.closest?.(".job") ?? document).querySelector(".offline")?.toggleAttribute("hidden", ok);
  if (status !== 200) event.preventDefault();
});
