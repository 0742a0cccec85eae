// For a page that waits for a short job: shows its result by loading again.
import "./patch.js";

addEventListener("job-ended", () => location.reload(), { once: true });
