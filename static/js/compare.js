// The comparison of runs: keeps its charts and tables current, and its choices in the URL.
import { onChoice, refocusMenu } from "./menus.js";
import { Overlay } from "./overlay.js";
import { patch } from "./patch.js";

const REFRESH_MS = 2000;
const byId = (id) => document.getElementById(id);
const choices = byId("choices");
const toggles = [...document.querySelectorAll("[data-line]")];
const charts = JSON.parse(byId("chart-specs").textContent).map((spec) => new Overlay(spec, zoomTo));
const url = new URL(location.href);
const hidden = new Set(url.searchParams.get("hide")?.split(","));
let data;
let version = "none"; // of the runs, as last drawn

function remember(name, value) {
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

function zoom() {
  const [low, high] = /^(\d{1,9})-(\d{1,9})$/.exec(url.searchParams.get("zoom"))?.slice(1).map(Number) ?? [];
  return low < high ? [low, high] : null;
}

function zoomTo(range) {
  remember("zoom", range && `${Math.max(0, Math.floor(range[0]))}-${Math.ceil(range[1])}`);
  draw();
  askAgain(); // fewer steps come in more detail
}

function draw() {
  for (const toggle of toggles) toggle.ariaPressed = !hidden.has(toggle.dataset.line);
  byId("reset-zoom").hidden = !zoom();
  if (!data) return;
  const end = Math.max(1, data.end);
  const view = {
    range: zoom() ?? [-0.02 * end, 1.02 * end],
    smoothing: choices.elements.smoothing.valueAsNumber ** data.width,
    all: choices.elements.all.checked,
  };
  byId("width").textContent = data.width > 1 ? `Each point is the mean of ${data.width} steps.` : "";
  const shown = data.lines.filter((_, index) => !hidden.has(String(index)));
  for (const chart of charts) chart.draw(shown, view);
}

function askAgain() {
  version = "none";
  refresh();
}

async function refresh() {
  const asked = url.href;
  const options = { headers: { "X-Version": version }, redirect: "error", cache: "no-store" };
  const update = await fetch(asked, options)
    .then((response) => (response.status === 204 ? {} : response.json()))
    .catch(() => null);
  byId("offline").hidden = Boolean(update);
  // A run was deleted, so the key and the choices are out of date as well.
  if (update?.gone || (update?.lines && update.lines.length !== toggles.length)) location.reload();
  else if (update?.lines && asked === url.href) {
    data = update;
    version = update.version;
    patch(byId("tables"), data.html);
    draw();
  }
}

choices.addEventListener("input", ({ target }) => target.name === "smoothing" && draw());
const { add, seeds } = choices.elements;
choices.addEventListener("change", ({ target }) => {
  if (target === add || target === seeds) return;
  remember(target.name, target.name === "all" ? target.checked && "1" : target.value);
  if (target instanceof HTMLSelectElement) askAgain();
  else draw();
});

function load(changes) {
  for (const [name, value] of Object.entries(changes)) remember(name, value);
  location.assign(url);
}
if (add) onChoice(add, () => add.value && load({ runs: `${choices.elements.runs.value},${add.value}` }));
if (seeds) onChoice(seeds, () => load({ seeds: seeds.value, hide: "" }));
refocusMenu();

for (const toggle of toggles) {
  toggle.addEventListener("click", () => {
    if (!hidden.delete(toggle.dataset.line)) hidden.add(toggle.dataset.line);
    remember("hide", [...hidden].join());
    draw();
  });
}

byId("reset-zoom").addEventListener("click", () => zoomTo(null));
addEventListener("themechange", draw);
choices.elements.smoothing.value = url.searchParams.get("smoothing") ?? 0.5;
choices.elements.all.checked = url.searchParams.has("all");

for (;;) {
  if (!document.hidden || !data) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
