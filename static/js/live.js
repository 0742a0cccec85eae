// A run's WebSocket. It keeps the header current, and reconnects from the last event it has seen.
import { patch } from "./patch.js";

const LONGEST_WAIT_MS = 5000;

/** With `onMessage`, the page also gets the run's charted events, latest rollouts and log. */
export function followRun(onMessage) {
  const offline = document.getElementById("offline");
  const url = new URL(document.getElementById("run-header").dataset.socket, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  let after = 0;
  let failures = 0;

  function connect() {
    if (onMessage) url.searchParams.set("after", after);
    const socket = new WebSocket(url);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      failures = 0;
      offline.hidden = true;
      after = message.events?.at(-1)?.seq ?? after;
      for (const [id, html] of Object.entries(message.html ?? {})) patch(document.getElementById(id), html);
      onMessage?.(message);
    };
    socket.onclose = () => {
      // Leaving the page also closes the socket, so only a failed retry counts as lost.
      offline.hidden = failures === 0;
      setTimeout(connect, Math.min(LONGEST_WAIT_MS, 250 * 2 ** failures++));
    };
  }
  connect();

  const stop = document.getElementById("stop");
  stop.addEventListener("submit", (event) => {
    if (!confirm(stop.dataset.confirm)) event.preventDefault();
  });
}
