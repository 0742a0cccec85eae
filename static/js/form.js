// The new-run form. The server renders and checks it; this only asks at the right moments.
const form = document.getElementById("run-form");
const start = document.getElementById("start");
const preview = document.getElementById("preview");

// One preview at a time: each costs the server a process. Changes made meanwhile share the next.
async function updatePreview() {
  if (preview.ariaBusy) return;
  const fields = () => String(new URLSearchParams([...new FormData(form)].filter(([name]) => name !== "toml")));
  preview.ariaBusy = "true";
  for (let asked; asked !== fields(); ) {
    asked = fields();
    const request = { method: "POST", body: new URLSearchParams(asked), redirect: "error" };
    const html = await fetch(preview.dataset.url, request)
      .then((response) => response.ok && response.text())
      .catch(() => null);
    if (html) preview.innerHTML = html;
    else preview.textContent = "The dashboard did not answer. Check that it is running, then reload the page.";
  }
  preview.ariaBusy = null;
}

form.addEventListener("change", ({ target }) => {
  if (target.type === "file") form.requestSubmit(document.getElementById("import"));
  else if ("refresh" in target.dataset) form.requestSubmit(document.getElementById("refresh"));
  else updatePreview();
});

// Checking the model can take seconds, and a second click would queue a second run.
form.addEventListener("submit", (event) => {
  if (event.submitter !== start) return;
  if (start.ariaDisabled) event.preventDefault();
  start.ariaDisabled = "true";
  start.textContent = "Starting…";
});

addEventListener("pageshow", () => {
  start.ariaDisabled = null;
  start.textContent = "Start";
  updatePreview();
});
