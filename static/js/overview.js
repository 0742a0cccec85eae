// The live run page: keeps the charts and the log current.
import { Chart } from "./charts.js";
import { followRun } from "./live.js";

const LONGEST_PAUSE_MS = 3000;

const byId = (id) => document.getElementById(id);
const page = byId("charts").dataset;
const query = new URLSearchParams(location.search);
const linked = [Number(query.get("from")), Number(query.get("to"))];
let zoom = linked.every(Number.isFinite) && linked[0] < linked[1] ? linked : null;
let data = null; // see chart_data in webapp/pages/run/series.py
let newest = 0; // the run's last sequence number
let [asked, waiting, pause] = [null, false, null];
let scheduled = false;

const charts = JSON.parse(byId("chart-specs").textContent).map(
  (spec) => new Chart(spec, { onZoom, onPick }),
);

function onPick({ kind, set }, step) {
  location.assign(page[`${kind}Url`] + step + (set ? `&set=${encodeURIComponent(set)}` : ""));
}

function onZoom(range) {
  zoom = range;
  remember({ from: range?.[0].toFixed(2), to: range?.[1].toFixed(2) });
  refresh();
}

/** Put a choice in the URL, so that a reload or a shared link shows the same. */
function remember(choices) {
  for (const [name, value] of Object.entries(choices)) value ? query.set(name, value) : query.delete(name);
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  redraw();
}

function redraw() {
  if (scheduled || !data) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    const last = Math.max(data.step, Math.min(Number(page.steps), 20));
    const view = { range: zoom ?? [-0.04 * last, 1.04 * last], smoothing: Number(byId("smoothing").value) };
    byId("reset-zoom").hidden = !zoom;
    byId("compute-totals")?.replaceChildren(data.totals);
    for (const chart of charts) {
      const { kind, empty } = chart.spec;
      chart.card.hidden = data.extra.includes(chart.spec.id) && !byId("all-charts").checked;
      const staysBlank = kind === "eval" ? page.evaluates === "0" : data.step > 0;
      chart.draw(data.curves[chart.spec.id], view, staysBlank && empty);
    }
  });
}

/** Asks for the curves in view, one request at a time, if the run or the zoom has moved on. */
function refresh() {
  const steps = zoom ?? [];
  if (waiting || (asked === String(steps) && data?.seq >= newest)) return;
  asked = String(steps);
  waiting = true;
  ask({ charts: steps });
}

function receive(charts) {
  if (charts.layout !== page.layout) return location.reload();
  data = charts;
  waiting = false;
  redraw();
  // One more step hardly changes a long run's charts, which cost more to send.
  clearTimeout(pause);
  pause = setTimeout(() => ((pause = null), refresh()), Math.min(LONGEST_PAUSE_MS, data.step / 2));
  if (asked !== String(zoom ?? [])) refresh();
}

function showLog(text) {
  const log = byId("log");
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  if (text.startsWith(log.textContent)) log.append(text.slice(log.textContent.length));
  else log.textContent = text;
  if (following) log.scrollTop = log.scrollHeight;
}

if (query.has("smoothing")) byId("smoothing").value = query.get("smoothing");
byId("all-charts").checked = query.has("all");
byId("smoothing").addEventListener("input", redraw);
byId("smoothing").addEventListener("change", ({ target }) => remember({ smoothing: target.value }));
byId("all-charts").addEventListener("change", ({ target }) => remember({ all: target.checked && "1" }));
byId("reset-zoom").addEventListener("click", () => onZoom(null));
addEventListener("themechange", redraw);
byId("log").scrollTop = byId("log").scrollHeight;

const ask = followRun(
  (message) => {
    newest = message.seq ?? newest;
    if (message.charts) receive(message.charts);
    else if (!pause) refresh();
    if (message.log) showLog(message.log);
  },
  () => {
    [waiting, asked] = [false, null]; // what the last connection was asked is lost with it
    refresh();
  },
);
