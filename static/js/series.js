// The arithmetic behind a curve. A point is [step, value]; a null value is a gap.

/** An exponential moving average, corrected so that early points are not pulled towards zero. */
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

/** The points within `range`, at most about `most` of them. Each stretch keeps its extremes, so spikes stay. */
export function downsample(points, [low, high], most) {
  const visible = points.filter((_, i) => (points[i + 1]?.[0] ?? Infinity) >= low && (points[i - 1]?.[0] ?? -Infinity) <= high);
  if (visible.length <= most) return visible;
  const size = Math.ceil((2 * visible.length) / most);
  const kept = [];
  for (let start = 0; start < visible.length; start += size) {
    const stretch = visible.slice(start, start + size).filter(([, value]) => value !== null);
    if (!stretch.length) continue;
    const lowest = stretch.reduce((a, b) => (b[1] < a[1] ? b : a));
    const highest = stretch.reduce((a, b) => (b[1] > a[1] ? b : a));
    kept.push(...new Set([lowest, highest].sort((a, b) => a[0] - b[0])));
  }
  return kept;
}
