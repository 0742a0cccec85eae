// Keeps the Workers page current.
import { patch } from "./patch.js";

const REFRESH_MS = 2000;

async function refresh() {
  if (!document.hidden) {
    const html = await fetch(location.pathname, { headers: { "X-Fragment": "roster" }, redirect: "error", cache: "no-store" })
      .then((response) => response.ok && response.text())
      .catch(() => null);
    document.getElementById("offline").hidden = Boolean(html);
    if (html) patch(document.getElementById("roster"), html);
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
