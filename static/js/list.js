// Keeps the filters and the selection of the list of runs in the URL, and has htmx ask for what they say.
import "./patch.js";

const byId = (id) => document.getElementById(id);
const [list, filters, selection] = ["runs", "filters", "selection"].map(byId);
const boxes = () => [...list.querySelectorAll("tbody [type=checkbox]")];
const query = new URLSearchParams(location.search);
const selected = new Set(query.get("selected")?.match(/\d+/g));
query.delete("selected");
const locked = new Set(selection.dataset.locked.split(",")); // runs that this person may not change

function withSelection(address) {
  const url = new URL(address, location.href);
  if (selected.size) url.searchParams.set("selected", [...selected].join());
  else url.searchParams.delete("selected");
  return url;
}

const address = () => `${location.pathname}${query.size ? `?${query}` : ""}`;

function showSelection() {
  for (const box of boxes()) box.checked = selected.has(box.value);
  const all = byId("select-all");
  if (all) {
    all.checked = boxes().every((box) => box.checked);
    all.indeterminate = !all.checked && boxes().some((box) => box.checked);
  }
  const elsewhere = selected.size - boxes().filter((box) => box.checked).length;
  const count = selected.size ? `${selected.size} selected${elsewhere ? `, ${elsewhere} not shown` : ""}` : "";
  if (byId("selected").textContent !== count) byId("selected").textContent = count;
  for (const button of selection.querySelectorAll("button")) button.disabled = !selected.size;
  for (const box of boxes()) if ("locked" in box.dataset) locked.add(box.value);
  const isLocked = [...selected].some((run) => locked.has(run));
  selection.querySelector("[value=archive]").hidden = isLocked || query.get("archived") === "only";
  selection.querySelector("[value=restore]").hidden = isLocked || !query.get("archived");
  selection.querySelector("[value=delete]").hidden = isLocked;
  selection.elements.runs.value = [...selected].join();
  selection.elements.next.value = address();
  const url = withSelection(address());
  if (url.href !== location.href) history.replaceState(null, "", url);
}

list.addEventListener("htmx:config:request", ({ detail }) => (detail.ctx.request.action = address()));
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  query.delete("page");
  for (const [name, value] of new FormData(filters)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  showSelection();
});

list.addEventListener("change", ({ target }) => {
  for (const box of target.id === "select-all" ? boxes() : [target]) selected[target.checked ? "add" : "delete"](box.value);
  showSelection();
});

// Another page of the list, or a tag, keeps the selection.
list.addEventListener("click", ({ target }) => {
  if (target.pathname === location.pathname) target.href = withSelection(target.href);
});

byId("clear").addEventListener("click", () => {
  selected.clear();
  showSelection();
});

list.addEventListener("htmx:after:swap", showSelection); // a box may now be another run's
addEventListener("pageshow", showSelection);
showSelection();
