// The new-run form. The server renders and checks it; this asks at the right moments, and keeps its draft.
import { clearError } from "./corrections.js";
import { htmx, patch } from "./patch.js";

const byId = (id) => document.getElementById(id);
const form = byId("run-form");
const NO_ANSWER = "The dashboard did not answer. Check that it is running, then reload the page: what you typed is kept.";
const without = (...names) => String(new URLSearchParams([...new FormData(form)].filter(([name]) => !names.includes(name))));
const draft = () => without("toml", "csrfmiddlewaretoken");
const settings = () => without("toml", "csrfmiddlewaretoken", "name");
let drawn = settings(); // what the errors on the page are about
let tested;
let isChecking = false;
let actions = Promise.resolve();

// Each tab has its own drafts, one for each entry of its history.
const UNFINISHED = `unfinished:${form.dataset.user}`;
const draftId = history.state?.draft ?? `draft:${Math.random()}`;

/** Tie the draft to this entry of the history, for a reload or Back to find. */
const markEntry = () => history.replaceState({ draft: draftId }, "");

function saveDraft(fields) {
  sessionStorage.setItem(draftId, fields);
  sessionStorage.setItem(UNFINISHED, draftId);
}

/** After this only Back leads to the draft, and New run opens a fresh form. */
const finishDraft = () => sessionStorage.removeItem(UNFINISHED);

/** What was last on the screen at this entry of the history, if it was edited. */
const ownDraft = () => sessionStorage.getItem(draftId);

/** The draft that this tab edited last, unless it has been started. */
const unfinishedDraft = () => sessionStorage.getItem(sessionStorage.getItem(UNFINISHED));

function post(url, body) {
  const headers = { "X-CSRFToken": form.elements.csrfmiddlewaretoken.value };
  return fetch(url, { method: "POST", body, headers }).catch(() => null);
}

async function ask(url, fields) {
  const response = await (fields ? post(url, new URLSearchParams(fields)) : fetch(url).catch(() => null));
  return response?.ok && !response.redirected ? response.text() : null;
}

function parse(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

// What Start would queue: how many runs, and whether from another run's weights.
async function outline() {
  const asked = settings();
  const answer = parse((await ask(form.dataset.outline, asked)) || "");
  if (asked !== settings() || form.inert) return;
  for (const part of answer.children) patch(byId(part.id), part.innerHTML);
}

// One check at a time: each costs the server a process. Changes made meanwhile share the next.
async function check() {
  byId("sample").classList.toggle("changed", tested !== settings());
  byId("preflight").ariaBusy = "true";
  if (isChecking) return;
  isChecking = true;
  let asked, html;
  while (asked !== settings()) html = await ask(byId("preflight").dataset.url, (asked = settings()));
  const answer = parse(html || `<div id="findings">${NO_ANSWER}</div>`);
  if (html && asked !== drawn) keepErrors(JSON.parse(answer.getElementById("faulty").textContent));
  for (const part of answer.querySelectorAll("#findings, #preview")) byId(part.id).replaceChildren(...part.childNodes);
  isChecking = false;
  byId("preflight").ariaBusy = null;
}

// An error can also be put right at another field, as when it is about two settings.
function keepErrors(keys) {
  for (const part of form.querySelectorAll("[data-key]")) {
    if (keys.includes(part.dataset.key)) continue;
    if (part.matches(".field")) clearError(part);
    else part.remove();
  }
}

async function test() {
  const sample = byId("sample");
  byId("test").disabled = true;
  tested = settings();
  sample.classList.remove("changed");
  sample.innerHTML = (await ask(byId("test").dataset.url, tested)) || NO_ANSWER;
  htmx.process(sample);
  const waiting = sample.querySelector("[data-result]");
  if (waiting) {
    await new Promise((resolve) => waiting.addEventListener("job-ended", resolve));
    sample.innerHTML = (await ask(waiting.dataset.result)) || NO_ANSWER;
  }
  byId("test").disabled = false;
}

/** Show the form that the server sent, with the sections, focus, scroll position and test of the last one. */
function draw(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const { name, value, tagName, selectionStart, selectionEnd } = document.activeElement;
  const [top, sample, isTesting] = [scrollY, byId("sample"), byId("test").disabled];
  const opened = [...form.querySelectorAll("details[id][open]")].map((section) => section.id);
  document.title = page.title;
  form.replaceChildren(...page.getElementById("run-form").childNodes);
  byId("sample").replaceWith(sample);
  byId("test").disabled = isTesting;
  opened.forEach((id) => byId(id)?.setAttribute("open", ""));
  const focused = [...form.elements].find((each) => name && each.name === name && (tagName !== "BUTTON" || each.value === value));
  focused?.focus({ preventScroll: true });
  if (selectionStart != null) focused?.setSelectionRange?.(selectionStart, selectionEnd);
  scrollTo(0, top);
  drawn = settings();
}

function download(file, disposition) {
  const link = { href: URL.createObjectURL(file), download: disposition.match(/filename="(.*)"/)[1] };
  Object.assign(document.createElement("a"), link).click();
}

/** Have the server act on the form, or on the fields of a draft. The page stays, so the history holds no POST. */
async function send(action, fields) {
  const starts = ["start", "force"].includes(action);
  const label = byId("start").textContent;
  // Checking the model can take seconds, and a second click would queue a second run.
  form.inert = starts || Boolean(fields);
  if (starts) byId("start").textContent = "Starting…";
  let sent, response, answer;
  do {
    sent = draft();
    const body = fields ? new URLSearchParams(fields) : new FormData(form);
    body.set("action", action);
    response = await post(form.getAttribute("action"), body);
    answer = await response?.text().catch(() => null);
  } while (!form.inert && sent !== draft()); // the answer would undo what was typed meanwhile
  byId("start").textContent = label;
  if (response?.redirected) {
    if (new URL(response.url).pathname.startsWith("/runs/")) finishDraft(); // and not the sign-in page
    return location.assign(response.url);
  }
  form.inert = false;
  if (!response?.ok || !answer) {
    byId("notice").replaceChildren(parse(`<p class="banner bad" role="alert">${NO_ANSWER}</p>`));
    return scrollTo(0, 0);
  }
  const disposition = response.headers.get("Content-Disposition");
  if (disposition) return download(new Blob([answer]), disposition);
  draw(answer);
  if (starts || ["export", "supervise"].includes(action)) scrollTo(0, 0); // to the reasons why not, or the notice
  if (action === "supervise") byId("sample").replaceChildren();
  if (action !== "restore") saveDraft(draft());
  markEntry();
  check();
}

function act(action, fields) {
  actions = actions.then(() => form.inert || send(action, fields)).catch(reportError);
}

form.addEventListener("input", ({ target }) => {
  saveDraft(draft());
  if (target.closest("#grid")) outline();
});

form.addEventListener("change", ({ target }) => {
  if (target.type === "file") act("import");
  else if (target.dataset.action) act(target.dataset.action);
  else if (target.name !== "name") check();
  if (target.name === "model.name") outline();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  // The second click of a double click would add, remove or start once more.
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  act(event.submitter.value);
  actions = actions.then(() => (form.ariaBusy = null));
});

form.addEventListener("click", (event) => {
  const { target } = event;
  if (target.id === "test") test();
  if (target.id === "upload") saveDraft(draft());
  if (target.id === "afresh") finishDraft();
  // A link to a setting may point into a closed section. Following it would add an entry to the history.
  const setting = target.hash && byId(target.hash.slice(1));
  if (!setting) return;
  event.preventDefault();
  setting.closest("details")?.setAttribute("open", "");
  setting.focus();
});

addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  form.inert = false;
  check();
});

// A link that asks for a recipe, a clone or a fork gets that. New run and Train on this carry on with the draft.
const query = new URLSearchParams(location.search);
const unfinished = new URLSearchParams(unfinishedDraft() ?? "");
const isSameKind = unfinished.get("kind") === form.elements.kind.value;
if (ownDraft()) act("restore", ownDraft());
else if (!history.state && unfinished.size && !query.size) act("resume", unfinished);
else if (!history.state && query.get("source") && isSameKind) act(`resume:${query.get("source")}`, unfinished);
else check();
markEntry();
