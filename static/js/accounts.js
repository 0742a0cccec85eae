// The Account and People pages: asks before what cannot be undone, and copies what is shown only once.
document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (button?.dataset.confirm && !confirm(button.dataset.confirm)) event.preventDefault();
  if (!button?.dataset.copy) return;
  const shown = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(shown);
  try {
    await navigator.clipboard.writeText(shown.textContent);
    button.textContent = "Copied";
  } catch {
    // Over plain HTTP there is no clipboard to write to.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  }
});

// So that reloading the page does not make a second token or link.
history.replaceState(null, "", location.pathname);
