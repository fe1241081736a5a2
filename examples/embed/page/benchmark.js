// Times engines on one sentence. They take turns, so that whatever else the machine is doing slows all alike.

import { dot } from "./engines.js";

const LEAST_TURN_MS = 100; // a quick engine runs several times in a turn, as browsers' clocks are coarse

/** `loaders` maps names to functions that load an engine. Gives the rows of a table. */
export async function benchmark(loaders, ids, expected, rounds, say) {
  const entries = [];
  for (const [name, load] of Object.entries(loaders)) {
    say(`Loading ${name}…`);
    try {
      const embed = await load();
      entries.push({ name, embed, times: [], cosine: dot(await embed(ids), expected) });
    } catch (error) {
      entries.push({ name, error });
    }
  }
  for (let round = 1; round <= rounds; round++) {
    say(`Round ${round} of ${rounds}…`);
    for (const { embed, times } of entries.filter((entry) => entry.embed)) {
      const start = performance.now();
      let runs = 0;
      for (; performance.now() - start < LEAST_TURN_MS; runs++) await embed(ids);
      times.push((performance.now() - start) / runs);
    }
  }
  return entries.map(({ name, times, cosine, error }) => {
    if (error) return [name, `failed: ${error.message ?? error}`];
    times.sort((a, b) => a - b);
    return [name, times[times.length >> 1].toFixed(1), times[0].toFixed(1), cosine.toFixed(5)];
  });
}
