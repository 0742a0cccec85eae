// The new-run form. The server renders and checks it; this only submits at the right moments.
const form = document.getElementById("run-form");
const start = document.getElementById("start");

form.addEventListener("change", ({ target }) => {
  if (target.type === "file") form.requestSubmit(document.getElementById("import"));
  else if ("refresh" in target.dataset) form.requestSubmit(document.getElementById("refresh"));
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
});
