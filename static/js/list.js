// Keeps the list of runs current.
import { patch } from "./patch.js";

const REFRESH_MS = 2000;

async function refresh() {
  if (!document.hidden) {
    const options = { headers: { "X-Fragment": "runs" }, redirect: "error", cache: "no-store" };
    const response = await fetch(location.href, options).catch(() => null);
    document.getElementById("offline").hidden = Boolean(response?.ok);
    if (response?.ok) patch(document.getElementById("runs"), await response.text());
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
