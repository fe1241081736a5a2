// The ways to run the model. Each loader gives an async function from token ids to a unit vector.

function padded(ids, tokens) {
  const all = new Int32Array(tokens);
  all.set(ids);
  return all;
}

export const dot = (a, b) => a.reduce((total, value, k) => total + value * b[k], 0);

export async function loadShoal(precision, tokens) {
  const { load } = await import(`./${precision}/index.js`);
  const step = await load();
  return async (ids) => (await step.run({ ids: padded(ids, tokens), lengths: Int32Array.of(ids.length) })).vectors;
}

/** It gets the same padded input. Its model gives a vector for each token, so they are pooled here. */
export async function loadOnnxruntime(precision, provider, tokens) {
  const ort = await import("./onnxruntime/ort.webgpu.min.mjs");
  const model = new URL(`onnxruntime/${precision}.onnx`, import.meta.url).href;
  const session = await ort.InferenceSession.create(model, { executionProviders: [provider] });
  const tensor = (values) => new ort.Tensor("int64", BigInt64Array.from(padded(values, tokens), BigInt), [1, tokens]);
  return async (ids) => {
    const inputs = { input_ids: tensor(ids), attention_mask: tensor(ids.map(() => 1)), token_type_ids: tensor([]) };
    const { data, dims } = (await session.run(inputs)).last_hidden_state;
    const total = new Float32Array(dims[2]);
    for (let k = 0; k < ids.length * total.length; k++) total[k % total.length] += data[k];
    const length = Math.sqrt(dot(total, total));
    return total.map((value) => value / length);
  };
}
