// Follows a short job, shown by templates/jobs/_job.html.
import { patch } from "./patch.js";

const REFRESH_MS = 400;

/** Resolves when the job has ended, however it did. */
export async function followJob(element) {
  element.querySelector("button")?.addEventListener("click", () => {
    const headers = { "X-CSRFToken": document.querySelector("[name=csrfmiddlewaretoken]").value };
    fetch(element.dataset.cancel, { method: "POST", headers });
  });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    const response = await fetch(element.dataset.job, { redirect: "error", cache: "no-store" }).catch(() => null);
    if (response?.status === 204) return;
    const lost = '<p class="muted small">The dashboard is not answering. Still trying…</p>';
    patch(element.firstElementChild, response?.ok ? await response.text() : lost);
  }
}
