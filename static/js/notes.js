// Saves flags and notes as they are made, without leaving the page.
import { onKeys } from "./keys.js";

const PAUSE_MS = 500;
const unsaved = new Set();

async function send(form) {
  const output = form.querySelector("output");
  const headers = { "X-CSRFToken": document.querySelector("[name=csrfmiddlewaretoken]").value };
  const body = new URLSearchParams(new FormData(form));
  let failure = "Copy your note, then reload the page.";
  try {
    const response = await fetch(form.action, { method: "POST", headers, body, keepalive: true });
    if (response.status === 204) failure = null;
    if (response.status === 400) failure = await response.text();
  } catch {
    failure = "The server cannot be reached. Edit the note to try again.";
  }
  output.textContent = failure ? `Not saved. ${failure}` : "Saved";
  output.classList.toggle("failed", Boolean(failure));
  failure ? unsaved.add(form) : unsaved.delete(form);
}

function watch(form) {
  let timer;
  let sending = Promise.resolve();
  // One request at a time, so that an earlier text cannot arrive last.
  function save() {
    clearTimeout(timer);
    sending = sending.then(() => send(form));
  }
  form.addEventListener("change", save);
  form.elements.text.addEventListener("input", () => {
    form.querySelector("output").textContent = "";
    clearTimeout(timer);
    timer = setTimeout(save, PAUSE_MS);
  });
  form.addEventListener("keydown", ({ key }) => key === "Escape" && form.closest("[data-sample]").focus());
  form.addEventListener("submit", (event) => event.preventDefault());
}

const notedOnPage = () =>
  [...document.querySelectorAll("[data-sample]")].filter((sample) =>
    [...sample.querySelectorAll(".note")].some(({ elements }) => elements.flagged.checked || elements.text.value.trim()),
  ).length;

/** The form that has the focus, or else that of the selected problem's later answer. */
function current() {
  const focused = document.activeElement;
  return focused.closest(".note") ?? focused.closest("[data-sample]")?.querySelector(".sides > :last-child .note, :scope > .note");
}

const count = document.getElementById("noted");
const notedElsewhere = count?.textContent - notedOnPage();
for (const form of document.querySelectorAll(".note")) {
  watch(form);
  form.addEventListener("input", () => (count.textContent = notedElsewhere + notedOnPage()));
}

const diff = document.getElementById("diff");
diff?.addEventListener("click", () => (diff.hash = location.hash));
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
onKeys({
  f: () => current()?.elements.flagged.click(),
  n: () => current()?.elements.text.focus(),
  d: () => diff?.click(),
});
