// The pages that list samples: j and k move through them, and on to the next page or group.
import { followRun } from "./live.js";

const samples = [...document.querySelectorAll("[data-sample]")];

function select(sample) {
  sample?.focus({ preventScroll: true });
  sample?.scrollIntoView({ block: "nearest" });
  if (sample) history.replaceState(null, "", `#${sample.id}`);
}

addEventListener("keydown", (event) => {
  const direction = { j: 1, k: -1 }[event.key];
  if (!direction || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const current = samples.indexOf(document.activeElement.closest("[data-sample]"));
  const next = samples[current < 0 ? 0 : current + direction];
  const page = document.querySelector(`a[rel=${direction > 0 ? "next" : "prev"}]`);
  if (next) select(next);
  else if (page) location.assign(`${page.href}#${direction > 0 ? "first" : "last"}`);
});

for (const form of document.querySelectorAll("[data-submit-on-change]")) {
  form.addEventListener("change", () => form.requestSubmit());
}

select({ "#first": samples[0], "#last": samples.at(-1) }[location.hash]);
followRun();
