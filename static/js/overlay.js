// One chart of the comparison: a line for each run, or for each set of seeds their mean and their range.
import { asText, CONFIG, onStepGestures, smooth, stepLayout, token } from "./charts.js";

const FEW_POINTS = 30;

/** For each step, the points of the line's runs that have reached it. */
function byStep(line, id, weight) {
  const points = line.runs.flatMap((run) => {
    const curve = run.curves[id] ?? [];
    return smooth(curve, weight).map(([step, value], i) => ({ step, value, raw: curve[i][1], run }));
  });
  return [...Map.groupBy(points, ({ step, run }) => step + run.offset)].sort(([a], [b]) => a - b);
}

export class Overlay {
  constructor(spec, onZoom) {
    this.spec = spec;
    this.card = document.getElementById(`overlay-${spec.id}`);
    this.plot = this.card.querySelector(".lines");
    this.onZoom = onZoom;
  }

  draw(lines, { range, smoothing, all }) {
    this.card.hidden = this.spec.extra && !all;
    if (this.card.hidden) return;
    const traces = lines.flatMap((line) => this.#traces(line, this.spec.kind === "step" && this.spec.smoothed ? smoothing : 0));
    const blank = this.card.querySelector(".blank");
    blank.hidden = traces.length > 0;
    blank.textContent = "No points to show.";
    const isNew = !this.plot.data;
    const layout = { ...stepLayout(this.spec, { range }, traces), uirevision: undefined, hovermode: "closest", hoverdistance: 40 };
    Plotly.react(this.plot, traces, layout, CONFIG);
    if (isNew) onStepGestures(this.plot, ({ customdata }) => location.assign(customdata[0]), this.onZoom);
  }

  #traces(line, weight) {
    const steps = byStep(line, this.spec.id, weight);
    if (!steps.length) return [];
    const color = token(`series-${line.color}`);
    const x = steps.map(([step]) => step);
    const over = (reduce, field) => steps.map(([, points]) => reduce(...points.map((point) => point[field])));
    const mean = (...values) => values.reduce((a, b) => a + b) / values.length;
    const [low, high] = [over(Math.min, "raw"), over(Math.max, "raw")];
    const number = (field) => `%{${field}:${this.spec.format.endsWith("%") ? ".1%" : this.spec.format}}`;
    const isBand = line.runs.length > 1;
    const spread = isBand ? ` (${number("customdata[1]")} to ${number("customdata[2]")}, n = %{customdata[3]})` : "";
    const band = { x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()], fill: "toself", fillcolor: color, line: { width: 0 }, opacity: 0.18 };
    const stroke = { color, width: 2, dash: line.dash };
    // As on a run's overview, the dots and the values read from them are raw.
    return [
      ...(isBand ? [{ ...band, mode: "lines", hoverinfo: "skip" }] : []),
      {
        x,
        y: over(mean, "raw"),
        mode: x.length <= FEW_POINTS ? "lines+markers" : "lines",
        line: weight ? { color, width: 1 } : stroke,
        marker: { size: 5 },
        opacity: weight && x.length > 1 ? 0.35 : 1,
        // A band's point opens the first of its runs that has the step.
        customdata: steps.map(([, points], i) => [points[0].run.links[this.spec.id] + points[0].step, low[i], high[i], points.length]),
        hovertemplate: `${asText(line.name.length > 60 ? `…${line.name.slice(-59)}` : line.name)}<br>Step %{x}: ${number("y")}${spread}<extra></extra>`,
      },
      ...(weight ? [{ x, y: over(mean, "value"), mode: "lines", line: stroke, hoverinfo: "skip" }] : []),
    ];
  }
}
