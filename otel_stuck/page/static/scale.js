// Places times on an axis. A conversation can rest for a night, so long idle gaps are folded to a narrow band.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const STEPS = [
  [1, 2, 5, 10, 20, 50, 100, 200, 500],
  [1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  [1, 2, 3, 6, 12, 24, 168].map((count) => count * HOUR),
]
  .flat()
  .sort((a, b) => a - b);
const SHORTEST_FOLD = 90 * SECOND;
const FOLD_SHARE = 0.04;
const TICK_ROOM = 0.11;

/** `busy` holds the `{start, end}` of everything that is drawn. Places are fractions of the axis's width. */
export function timeScale(start, end, busy) {
  end = Math.max(end, start + 0.001);
  const folds = idleGaps(start, end, busy);
  const unfolded = end - start - folds.reduce((sum, fold) => sum + fold.end - fold.start, 0);
  const foldWidth = Math.min(FOLD_SHARE, 0.3 / folds.length);
  const rate = (1 - foldWidth * folds.length) / unfolded;
  const times = [start, ...folds.flatMap((fold) => [fold.start, fold.end]), end];
  const places = [0];
  for (let i = 1; i < times.length; i++) {
    places.push(places[i - 1] + (i % 2 ? (times[i] - times[i - 1]) * rate : foldWidth));
  }
  const place = (time) => interpolate(times, places, time);
  return { start, end, folds, place, time: (at) => interpolate(places, times, at), ticks: ticks(times, rate, place) };
}

/** Gaps that would take more than a quarter as much room as all the work. */
function idleGaps(start, end, busy) {
  const gaps = [];
  let reached = start;
  for (const next of [...busy, { start: end, end }].sort((a, b) => a.start - b.start)) {
    if (next.start - reached > SHORTEST_FOLD) gaps.push({ start: reached, end: next.start });
    reached = Math.max(reached, next.end);
  }
  const work = end - start - gaps.reduce((sum, gap) => sum + gap.end - gap.start, 0);
  return work > 0 ? gaps.filter((gap) => gap.end - gap.start > work / 4) : [];
}

function interpolate(inputs, outputs, value) {
  const after = inputs.findIndex((input) => input > value);
  if (after <= 0) return outputs.at(after);
  const share = (value - inputs[after - 1]) / (inputs[after] - inputs[after - 1]);
  return outputs[after - 1] + share * (outputs[after] - outputs[after - 1]);
}

/** Round times, and the first time after each fold, as far as their labels have room. */
function ticks(times, rate, place) {
  const step = STEPS.find((size) => size * rate >= TICK_ROOM) ?? TICK_ROOM / rate;
  const found = [];
  for (let i = 0; i < times.length; i += 2) {
    for (let time = times[i]; time <= times[i + 1]; time = (Math.floor(time / step + 1e-6) + 1) * step) {
      const room = found.length ? place(time) - place(found.at(-1)) : 1;
      if (room > TICK_ROOM * 0.9 && place(time) < 0.95) found.push(time);
    }
  }
  return found;
}
