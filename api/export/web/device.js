// Opens WebGPU, fetches and compiles shaders, and turns what goes wrong into exceptions.

import { DeviceError, ShoalError, UnsupportedError } from "./reports.js";

const OPTIONAL = ["subgroups", "shader-f16"];

export async function openDevice() {
  const gpu = globalThis.navigator?.gpu;
  if (!gpu) {
    throw new UnsupportedError(
      globalThis.isSecureContext === false
        ? "WebGPU is not available: browsers offer it only to pages served over HTTPS or from localhost"
        : "WebGPU is not available: this browser lacks it, or has it switched off",
    );
  }
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new UnsupportedError("WebGPU is not available: this browser found no GPU that it can use");
  return adapter.requestDevice({ requiredFeatures: OPTIONAL.filter((name) => adapter.features.has(name)) });
}

/** The least width of the device's subgroups, which is 1 if it has none. */
export function subgroupSize(device) {
  return (device.features.has("subgroups") && device.adapterInfo?.subgroupMinSize) || 1;
}

/** The shader's best file for a set of options, and those that it needs. Version 1 had only `packed_dot_file`. */
export function variantOf(shader, options) {
  const variants = shader.variants ?? (shader.packed_dot_file ? [{ needs: ["dot"], file: shader.packed_dot_file }] : []);
  return variants.find(({ needs }) => needs.every((name) => options.has(name))) ?? { needs: [], file: shader.file };
}

export async function fetchFile(url, options) {
  const response = await fetch(url, options).catch((cause) => {
    throw new ShoalError(`${url} can't be fetched: ${cause.message}`, { cause });
  });
  if (!response.ok) throw new ShoalError(`${url} can't be fetched: status ${response.status}`);
  return response;
}

/** Calls `action` at once, and gives its result if WebGPU accepts all that it did. */
export async function checked(device, action) {
  const filters = ["validation", "internal", "out-of-memory"];
  let result, errors;
  for (const filter of filters) device.pushErrorScope(filter);
  try {
    result = action();
  } finally {
    errors = Promise.all(filters.map(() => device.popErrorScope()));
  }
  const error = (await errors).find(Boolean);
  if (error) throw new DeviceError(error.message);
  return result;
}

export async function compile(device, shader, file, get) {
  const code = await (await get(file)).text();
  const layoutOf = (types) =>
    device.createBindGroupLayout({
      entries: types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } })),
    });
  const layouts = [shader.writable.map((flag) => (flag ? "storage" : "read-only-storage")), ["uniform"]].map(layoutOf);
  try {
    const module = await checked(device, () => device.createShaderModule({ code, label: file }));
    const pipeline = await device.createComputePipelineAsync({
      label: shader.name,
      layout: device.createPipelineLayout({ bindGroupLayouts: layouts }),
      compute: { module, entryPoint: shader.entry_point },
    });
    return { pipeline, layouts };
  } catch (cause) {
    throw new DeviceError(`this browser can't compile ${file}: ${cause.message}`, { cause });
  }
}
