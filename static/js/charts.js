// Draws one of the charts that webapp/runs/charts.py declares.
import { downsample, smooth } from "./series.js";

const MOST_POINTS = 1000;
const FEW_POINTS = 40;
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const axes = (points) => ({ x: points.map(([step]) => step), y: points.map(([, value]) => value) });

export class Chart {
  constructor(spec, { onZoom, onPick }) {
    this.spec = spec;
    this.card = document.getElementById(`chart-${spec.key}`);
    this.plot = this.card.querySelector(".plot");
    this.handlers = { onZoom, onPick };
  }

  /** `view` holds what all charts share: the range of steps and the smoothing. */
  draw(events, view, blankBecause) {
    const { key, per_rollout } = this.spec;
    const points = events.map(({ step, data }) => [step, per_rollout ? data[key] / data.rollouts : data[key]]);
    const latest = points.findLast(([, value]) => value !== null);
    const note = this.card.querySelector(".no-points");
    note.hidden = Boolean(latest);
    note.textContent = blankBecause || "No points yet.";
    this.card.querySelector(".latest-value").textContent = latest ? this.#format(latest[1]) : "";
    if (!latest || this.card.hidden) return;

    const traces = this.spec.kind === "eval" ? this.#withIntervals(points, events) : this.#smoothed(points, view);
    const isNew = !this.plot.data;
    Plotly.react(this.plot, traces, this.#layout(view), CONFIG);
    if (isNew) this.#listen();
  }

  #smoothed(points, { range, smoothing }) {
    const raw = downsample(points, range, MOST_POINTS);
    const line = { color: token("accent"), width: 2 };
    return [
      {
        ...axes(raw),
        mode: raw.length <= FEW_POINTS ? "lines+markers" : "lines",
        line: { ...line, width: 1 },
        marker: { size: 5 },
        opacity: smoothing && raw.length > 1 ? 0.35 : 1,
        hovertemplate: `Step %{x}: %{y:${this.spec.format}}<extra></extra>`,
      },
      { ...axes(downsample(smooth(points, smoothing), range, MOST_POINTS)), mode: "lines", line, hoverinfo: "skip" },
    ];
  }

  #withIntervals(points, events) {
    const intervals = events.map(({ data }) => data.accuracy_interval ?? [null, null]);
    const distance = (end) => intervals.map((interval, i) => Math.abs(interval[end] - points[i][1]));
    const color = token("good");
    return [
      {
        ...axes(points),
        mode: "lines+markers",
        line: { color, width: 2 },
        error_y: { array: distance(1), arrayminus: distance(0), symmetric: false, color, thickness: 1, width: 3 },
        customdata: intervals,
        hovertemplate: "Step %{x}: %{y:.1%} (%{customdata[0]:.0%} to %{customdata[1]:.0%})<extra></extra>",
      },
    ];
  }

  #layout({ range }) {
    const shared = { gridcolor: token("line"), zerolinecolor: token("line"), automargin: true };
    // A share that never moves would otherwise get an axis from -100% to 200%.
    const bounds = this.spec.format.endsWith("%") ? { autorangeoptions: { clipmin: -0.03, clipmax: 1.03 } } : {};
    return {
      uirevision: "constant",
      margin: { l: 40, r: 6, t: 8, b: 22 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: token("sans"), size: 11, color: token("muted") },
      showlegend: false,
      hovermode: "x",
      hoverlabel: { bgcolor: token("text"), bordercolor: token("text"), font: { color: token("surface") } },
      xaxis: { ...shared, range: [...range], showgrid: false, zeroline: false, tickformat: ",d", dtick: range[1] - range[0] < 8 ? 1 : undefined },
      yaxis: { ...shared, ...bounds, fixedrange: true, tickformat: this.spec.format, nticks: 5, ticklabelstandoff: 4 },
    };
  }

  #listen() {
    this.plot.on("plotly_click", ({ points }) => this.handlers.onPick(this.spec.kind, points[0].x));
    this.plot.on("plotly_doubleclick", () => this.handlers.onZoom(null));
    this.plot.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) this.handlers.onZoom([...this.plot.layout.xaxis.range]);
    });
  }

  #format(value) {
    if (this.spec.format.endsWith("%")) return `${Number((100 * value).toFixed(1))}%`;
    if (value && Math.abs(value) < 1e-3) return value.toExponential(1);
    return value.toLocaleString("en", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
  }
}
