import { benchmark } from "./benchmark.js";
import { dot, loadOnnxruntime, loadShoal } from "./engines.js";
import { Tokenizer } from "./tokenizer.js";

const element = (id) => document.getElementById(id);
const say = (text) => (element("status").textContent = text);
const rounds = Math.max(1, parseInt(new URLSearchParams(location.search).get("rounds")) || 9);
const engines = new Map();
let index, tokenizer;

async function engine(load, ...options) {
  const key = options.join();
  if (!engines.has(key)) engines.set(key, await load(...options, index.tokens));
  return engines.get(key);
}

function show(headings, rows) {
  const table = element("results");
  table.replaceChildren();
  for (const cells of [headings, ...rows]) {
    const row = table.insertRow();
    for (const text of cells) row.appendChild(document.createElement(cells === headings ? "th" : "td")).append(text);
  }
}

/** Runs one task at a time, and shows what goes wrong. */
async function attempt(task) {
  element("controls").disabled = true;
  try {
    await task();
  } catch (error) {
    say(error.message);
  }
  element("controls").disabled = !index;
}

async function search() {
  say("Loading the model…");
  const embed = await engine(loadShoal, element("precision").value);
  const ids = tokenizer.encode(element("query").value, index.tokens);
  const start = performance.now();
  const vector = await embed(ids);
  const cut = ids.length === index.tokens ? ` The model reads only the first ${index.tokens}.` : "";
  say(`Embedded ${ids.length} tokens in ${(performance.now() - start).toFixed(1)} ms.${cut}`);
  const scored = index.sentences.map((sentence, k) => [dot(vector, index.vectors[k]), sentence]);
  const best = scored.sort(([a], [b]) => b - a).slice(0, 20);
  show(
    ["Similarity", "Sentence"],
    best.map(([score, sentence]) => [score.toFixed(3), sentence]),
  );
}

async function compare() {
  const loaders = {};
  for (const precision of ["f32", "int8"]) loaders[`Shoal ${precision}`] = () => engine(loadShoal, precision);
  for (const provider of index.has_onnxruntime ? ["webgpu", "wasm"] : []) {
    for (const precision of ["f32", "int8"]) {
      loaders[`onnxruntime-web ${provider} ${precision}`] = () => engine(loadOnnxruntime, precision, provider);
    }
  }
  const ids = tokenizer.encode(index.sentences[0], index.tokens);
  const rows = await benchmark(loaders, ids, index.vectors[0], rounds, say);
  show(["Engine", "Median ms", "Least ms", "Cosine to Python's f32"], rows);
  const info = (await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }))?.info;
  const gpu = info ? `${info.vendor} ${info.architecture}` : "no GPU";
  say(`One sentence padded to ${index.tokens} tokens, on ${gpu}. Rounds: ${rounds}.`);
}

element("search").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(search);
});
element("benchmark").addEventListener("click", () => attempt(compare));
attempt(async () => {
  say("Loading…");
  index = await (await fetch("sentences.json")).json();
  tokenizer = new Tokenizer(index.vocabulary);
  await search();
});
