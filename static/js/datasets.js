// The dataset library: uploads that show their progress, and menus that apply themselves.
import { submitOnChange } from "./menus.js";

function followUploads(form) {
  const [problem, bar, status, button] = [".banner", "progress", "[role=status]", "button"].map((selector) => form.querySelector(selector));
  const say = (message) => Object.assign(problem, { textContent: message, hidden: !message });
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);

  function fits() {
    const tooLarge = form.elements.file.files[0]?.size > Number(form.dataset.maxBytes);
    say(tooLarge ? form.dataset.tooLarge : "");
    return !tooLarge;
  }

  function showBusy(busy) {
    button.disabled = busy;
    bar.hidden = !busy;
    bar.value = 0;
    status.textContent = "";
  }

  form.elements.file.addEventListener("change", fits);
  window.addEventListener("pageshow", () => showBusy(false)); // Back restores the page as it was left
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!fits()) return;
    const request = new XMLHttpRequest(); // fetch cannot report how much it has sent
    request.upload.addEventListener("progress", ({ loaded, total }) => {
      bar.value = loaded / total;
      status.textContent = loaded < total ? `${megabytes(loaded)} of ${megabytes(total)} MB` : "Saving…";
    });
    request.addEventListener("loadend", () => {
      if (request.status === 200) return location.assign(request.responseURL);
      showBusy(false);
      const explained = request.getResponseHeader("Content-Type")?.startsWith("text/plain");
      const cause = request.status ? `HTTP ${request.status}` : "the connection was lost, or the file has changed";
      say(explained ? request.responseText : `The upload failed: ${cause}. Reload the page and try again.`);
    });
    request.open("POST", form.action);
    request.setRequestHeader("X-Fragment", "upload");
    request.send(new FormData(form));
    showBusy(true);
  });
}

const upload = document.getElementById("upload");
if (upload) followUploads(upload);
submitOnChange();
