// Draws one of the charts that a kind's display.py declares, and has what all of the dashboard's charts share.

const DOUBLE_CLICK_MS = 400;
const FEW_POINTS = 40;
const SERIES_COLORS = 8;
const LAYER_COLORS = {
  sampling: "series-0", grading: "series-1", updating: "series-2", evaluating: "series-3",
  taught: "series-2", tied: "control-line", truncated: "series-1", unscored: "series-6",
};
export const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, doubleClickDelay: DOUBLE_CLICK_MS, showTips: false };

export const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const axes = (points) => ({ x: points.map(([step]) => step), y: points.map(([, value]) => value) });
// Plotly reads tags and %{fields} in a label, and a name is the user's text.
export const asText = (name) => name.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const hoverName = (name) => (name ? asText(name) : "Step %{x}");
// Ticks are round numbers, and on a nearly flat curve they differ only in digits that a value's format drops.
const tickFormat = (format) => format.replace(/\.\d+~?/, ".6~");

export const plainLayout = () => ({
  uirevision: "constant",
  margin: { l: 40, r: 6, t: 8, b: 22 },
  paper_bgcolor: "transparent",
  plot_bgcolor: "transparent",
  font: { family: token("sans"), size: 11, color: token("muted") },
  showlegend: false,
  hoverlabel: { bgcolor: token("text"), bordercolor: token("text"), font: { color: token("surface") } },
});

/** Plotly gives a flat curve an axis of 1 either side, on which a learning rate reads as 0. */
function aroundFlat(traces) {
  const values = new Set(traces.flatMap(({ y }) => y).filter(Number.isFinite).map((value) => value.toPrecision(12)));
  const level = Number([...values][0]);
  if (values.size !== 1 || !level || traces.some((trace) => trace.error_y || trace.type === "bar")) return {};
  return { range: [level - Math.abs(level) / 2, level + Math.abs(level) / 2] };
}

/** The layout of a chart whose x axis is the steps in `range`. */
export function stepLayout({ format }, { range }, traces = []) {
  const shared = { gridcolor: token("line"), zerolinecolor: token("line"), automargin: true };
  // A share that never moves would otherwise get an axis from -100% to 200%.
  const bounds = format.endsWith("%") ? { autorangeoptions: { clipmin: -0.03, clipmax: 1.03 } } : aroundFlat(traces);
  return {
    ...plainLayout(),
    xaxis: { ...shared, range: [...range], showgrid: false, zeroline: false, tickformat: ",d", dtick: range[1] - range[0] < 8 ? 1 : undefined },
    yaxis: { ...shared, ...bounds, fixedrange: true, tickformat: tickFormat(format), nticks: 5, ticklabelstandoff: 4 },
  };
}

/** A moving average of [step, value] points whose early ones are not pulled towards zero. A null is a gap. */
export function smooth(points, weight) {
  let sum = 0;
  let mass = 0;
  return points.map(([step, value]) => {
    if (value === null) return [step, null];
    sum = weight * sum + value;
    mass = weight * mass + 1;
    return [step, sum / mass];
  });
}

/** A click calls `onPick` with its point, but only once it cannot be the start of a double click. */
export function onGestures(plot, { onPick, onDoubleClick }) {
  let timer;
  let isSecond = false;
  plot.addEventListener("pointerdown", () => (clearTimeout(timer), (isSecond = false)), true);
  plot.on("plotly_doubleclick", () => {
    clearTimeout(timer);
    isSecond = true;
    onDoubleClick?.();
  });
  plot.on("plotly_click", ({ points: [point] }) => {
    clearTimeout(timer);
    if (!isSecond) timer = setTimeout(onPick, DOUBLE_CLICK_MS, point);
  });
  // Plotly would take a swipe for a zoom. Kept from it, a swipe scrolls and a tap still arrives as a click.
  plot.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}

/** A drag calls `onZoom` with the steps that it covers, and a double click with null. */
export function onStepGestures(plot, onPick, onZoom) {
  onGestures(plot, { onPick, onDoubleClick: () => onZoom(null) });
  plot.on("plotly_relayout", (change) => {
    if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) onZoom([...plot.layout.xaxis.range]);
  });
}

function legendEntry(name, color, value) {
  const entry = document.createElement("span");
  entry.style.setProperty("--swatch", color);
  entry.append(`${name} `, Object.assign(document.createElement("b"), { textContent: value }));
  return entry;
}

export class Chart {
  constructor(spec, { onZoom, onPick }) {
    this.spec = spec;
    this.card = document.getElementById(`chart-${spec.id}`);
    this.plot = this.card.querySelector(".plot");
    this.handlers = { onZoom, onPick };
  }

  /** `curves` come from webapp/pages/run/series.py. `view` holds what all charts share: the steps and the smoothing. */
  draw(curves, view, blankBecause) {
    const { kind, order, stacked } = this.spec;
    const hasPoints = curves.some(({ latest }) => latest !== null);
    const note = this.card.querySelector(".no-points");
    note.hidden = hasPoints;
    note.textContent = blankBecause || "No points yet.";
    this.card.querySelector(".latest-value").textContent = hasPoints && !curves[0].name ? this.#format(curves[0].latest) : "";
    if (!hasPoints || this.card.hidden) return;

    const colors = curves.map(({ name }, i) => {
      if (stacked) return token(LAYER_COLORS[name]);
      return token(name ? `series-${(order.includes(name) ? order.indexOf(name) : i) % SERIES_COLORS}` : kind === "step" || curves.length > 1 ? "accent" : "good");
    });
    this.card.querySelector(".legend").replaceChildren(
      ...curves.flatMap(({ name, latest }, i) => (name ? [legendEntry(name, colors[i], this.#format(latest))] : [])),
    );
    const traces = curves.flatMap((curve, i) => {
      if (stacked) return this.#layer(curve, colors[i]);
      return kind === "step" ? this.#smoothed(curve, colors[i], view) : this.#withIntervals(curve, colors[i]);
    });
    const isNew = !this.plot.data;
    Plotly.react(this.plot, traces, { ...stepLayout(this.spec, view, traces), barmode: "stack", hovermode: "x" }, CONFIG);
    if (isNew) onStepGestures(this.plot, ({ x }) => this.handlers.onPick(this.spec, x), this.handlers.onZoom);
  }

  #smoothed({ name, x, y, means = { x, y, width: 1 } }, color, view) {
    const smoothing = this.spec.smoothed === false ? 0 : view.smoothing;
    const line = { color, width: 2 };
    const smoothed = smooth(means.x.map((step, i) => [step, means.y[i]]), smoothing ** means.width);
    return [
      {
        x,
        y,
        mode: x.length <= FEW_POINTS ? "lines+markers" : "lines",
        line: smoothing ? { ...line, width: 1 } : line,
        marker: { size: 5 },
        opacity: smoothing && x.length > 1 ? 0.35 : 1,
        hovertemplate: `${hoverName(name)}: %{y:${this.spec.format}}<extra></extra>`,
      },
      { ...axes(smoothed), mode: "lines", line, hoverinfo: "skip", visible: smoothing > 0 },
    ];
  }

  #layer({ name, x, y, width }, color) {
    const hovertemplate = `${name}: %{y:${this.spec.format}}${width > 1 ? ` (mean of ${width} steps)` : ""}<extra></extra>`;
    return { type: "bar", x, y, width: 0.85 * width, marker: { color, line: { width: 0 } }, hovertemplate };
  }

  #withIntervals({ name, x, y, intervals }, color) {
    const few = x.length <= FEW_POINTS;
    const { format } = this.spec;
    const finer = format.replace(".0%", ".1%");
    const trace = { x, y, mode: "lines+markers", line: { color, width: 2 }, marker: { size: few ? 6 : 2 } };
    if (!intervals) return [{ ...trace, hovertemplate: `${hoverName(name)}: %{y:${finer}}<extra></extra>` }];
    // A point has no interval when, say, all of its scores are equal.
    const distance = (end) => intervals.map((interval, i) => (interval[end] === null ? null : Math.abs(interval[end] - y[i])));
    const range = ` (%{customdata[0]:${format}} to %{customdata[1]:${format}})`;
    return [
      {
        ...trace,
        error_y: { array: distance(1), arrayminus: distance(0), symmetric: false, color, thickness: few ? 1 : 0.3, width: few ? 3 : 0 },
        customdata: intervals,
        hovertemplate: intervals.map(([low]) => `${hoverName(name)}: %{y:${finer}}${low === null ? "" : range}<extra></extra>`),
      },
    ];
  }

  #format(value) {
    if (value === null || value === undefined) return "";
    if (this.spec.format.endsWith("%")) return `${Number((100 * value).toFixed(1))}%`;
    if (value && Math.abs(value) < 1e-3) return value.toExponential(1);
    return value.toLocaleString("en", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
  }
}
