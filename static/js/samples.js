// The pages that list samples: j and k move through them, and on to the next page or group.
import { onKeys } from "./keys.js";
import { followRun } from "./live.js";
import { submitOnChange } from "./menus.js";

const samples = [...document.querySelectorAll("[data-sample]")];
let selected;

function select(sample, inAddress = true) {
  if (!sample) return;
  selected = sample;
  sample.focus({ preventScroll: true });
  sample.scrollIntoView({ block: sample.offsetHeight > innerHeight ? "start" : "nearest" });
  if (inAddress) history.replaceState(null, "", `#${sample.id}`);
}

function move(direction) {
  const current = samples.indexOf(document.activeElement.closest("[data-sample]"));
  const next = samples[current < 0 ? 0 : current + direction];
  const page = document.querySelector(`a[rel=${direction > 0 ? "next" : "prev"}]`);
  if (next) select(next);
  else if (page) location.assign(`${page.href}#${direction > 0 ? "first" : "last"}`);
}

const mark = (which) => document.activeElement.closest("[data-sample]")?.querySelector(`[data-mark=${which}]`)?.click();

onKeys({ j: () => move(1), k: () => move(-1), r: () => mark("right"), w: () => mark("wrong") });

// Choosing another step stays with the problem that was last selected.
for (const sample of samples) sample.addEventListener("focusin", () => (selected = sample));
document.querySelector("form.sides")?.addEventListener("formdata", ({ formData }) => {
  if (!selected) return;
  formData.set("problem", selected.id.replace("problem-", ""));
  formData.delete("page");
});

// An empty page loads again as soon as the live header has what it waits for.
const header = document.getElementById("run-header");
const awaited = document.querySelector("[data-until]")?.dataset.until;
if (awaited) header.addEventListener("htmx:after:swap", () => header.querySelector(awaited) && location.reload());

// The address names the step on show, so that a reload or Back returns to it.
if (header.dataset.query) history.replaceState(null, "", `?${header.dataset.query}${location.hash}`);

const linked = location.hash.slice(1) || `problem-${new URLSearchParams(location.search).get("problem")}`;
select({ first: samples[0], last: samples.at(-1) }[linked] ?? samples.find((sample) => sample.id === linked), Boolean(location.hash));
submitOnChange();
followRun();
