// Runs a recording that Shoal exported. index.d.ts describes the interface.

import { checked, fetchFile, openDevice } from "./device.js";
import { bestPlan } from "./plans.js";
import { checkInputs, outputSpan, readOutput, writeInput } from "./ports.js";
import { DeviceError, ShoalError, deliverReports } from "./reports.js";

export { AssertionError, BoundsError, DeviceError, ShoalError, UnsupportedError, ValueError } from "./reports.js";

const VERSIONS = [1, 2];
const UNIFORM_ALIGNMENT = 256;

const roundUp = (size, step) => Math.ceil(size / step) * step;

export async function load({ device, base, print = (line) => console.log(line) } = {}) {
  const folder = base
    ? new URL(String(base).replace(/\/?$/, "/"), globalThis.document?.baseURI ?? globalThis.location?.href)
    : new URL(".", import.meta.url);
  const ownsDevice = !device;
  device ??= await openDevice();
  const step = new Step(device, ownsDevice, print);
  try {
    const manifest = await (await fetchFile(new URL("manifest.json", folder), { cache: "no-cache" })).json();
    if (manifest.format !== "shoal.export" || !VERSIONS.includes(manifest.version)) {
      const known = VERSIONS.join(" or ");
      throw new ShoalError(`${folder} holds ${manifest.format} ${manifest.version}, not shoal.export ${known}`);
    }
    // The digest keeps a cached file of an earlier export from being used with this manifest.
    const get = (name) => fetchFile(new URL(`${name}?${manifest.files[name].slice(0, 16)}`, folder));
    const [weights, plan] = await Promise.all([
      get("weights.bin").then((response) => response.arrayBuffer()),
      bestPlan(device, manifest, get, (check, own) => findsFault(device, manifest, check, own)),
    ]);
    if (weights.byteLength !== manifest.weight_bytes) {
      throw new ShoalError(`weights.bin has ${weights.byteLength} bytes, not ${manifest.weight_bytes}`);
    }
    await checked(device, () => Step.prepare(step, manifest, weights, plan));
    return step;
  } catch (error) {
    step.destroy();
    throw error;
  }
}

async function findsFault(device, manifest, { outputs }, plan) {
  const step = new Step(device, false);
  try {
    await checked(device, () => Step.prepare(step, { ...manifest, inputs: [], outputs, messages: {} }, null, plan));
    return (await step.run()).is_wrong[0] !== 0;
  } finally {
    step.destroy();
  }
}

class Step {
  #device;
  #ownsDevice;
  #print;
  #manifest;
  #features;
  #buffers;
  #commands;
  #reports;
  #reads = []; // what each run copies out: the outputs, and then any reports
  #readBytes = 0;
  #idleStaging = [];
  #allocated = [];
  #failure = null;

  constructor(device, ownsDevice, print) {
    this.#device = device;
    this.#ownsDevice = ownsDevice;
    this.#print = print;
    device.lost.then(({ message }) => (this.#failure ??= `the device was lost: ${message}`));
  }

  static prepare(step, manifest, weights, { commands, programs, features }) {
    step.#manifest = manifest;
    step.#features = features;
    step.#makeBuffers(commands, weights);
    step.#bindCommands(commands, programs);
  }

  get features() {
    return [...this.#features].sort();
  }

  get device() {
    return this.#device;
  }

  async run(inputs = {}, { times = 1 } = {}) {
    const manifest = this.#manifest;
    checkInputs(manifest.inputs, inputs);
    if (!Number.isInteger(times) || times < 0) throw new RangeError(`times must be a whole number, not ${times}`);
    if (this.#failure) throw new DeviceError(this.#failure);
    // Everything is queued before the first wait, so overlapping runs take effect in the order of their calls.
    const staging = await checked(this.#device, () => this.#submit(inputs, times));
    try {
      await staging.mapAsync(GPUMapMode.READ);
    } catch (error) {
      throw new DeviceError(this.#failure ?? `the results can't be read: ${error.message}`);
    }
    try {
      const data = staging.getMappedRange();
      const parts = this.#reads.map(({ place, size }) => new Uint8Array(data, place, size));
      if (this.#reports) deliverReports(manifest, parts.at(-1), this.#print);
      return Object.fromEntries(manifest.outputs.map((port, k) => [port.name, readOutput(port, parts[k])]));
    } finally {
      staging.unmap();
      this.#idleStaging.push(staging);
    }
  }

  destroy() {
    this.#failure ??= "this step has been destroyed";
    for (const buffer of this.#allocated.splice(0)) buffer.destroy();
    if (this.#ownsDevice) this.#device.destroy();
  }

  #allocate(size, usage) {
    this.#allocated.push(this.#device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST }));
    return this.#allocated.at(-1);
  }

  #makeBuffers(commands, weights) {
    const { buffers, inputs, outputs, messages, report_layout: layout } = this.#manifest;
    const storage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
    const numbers = (user) => user.buffers ?? [user.buffer, user.source, user.target];
    const used = new Set([...inputs, ...outputs, ...commands].flatMap(numbers)); // the rest are other plans'
    this.#buffers = buffers.map((entry, number) => {
      if (!used.has(number)) return null;
      const buffer = this.#allocate(entry.size, storage);
      for (const { offset, start, size } of entry.weights) {
        this.#device.queue.writeBuffer(buffer, offset, weights, start, size);
      }
      return buffer;
    });
    const read = (buffer, offset, size) => {
      this.#reads.push({ buffer, offset, size, place: this.#readBytes });
      this.#readBytes += size;
    };
    for (const port of outputs) read(this.#buffers[port.buffer], ...outputSpan(port));
    const kinds = Object.values(messages).flatMap((known) => known.map((message) => message.kind));
    if (kinds.length) {
      this.#reports = this.#allocate(layout.bytes, storage);
      read(this.#reports, 0, kinds.includes("print") ? layout.bytes : 4 * layout.print_start);
    }
  }

  #bindCommands(commands, programs) {
    const { shaders } = this.#manifest;
    const device = this.#device;
    const group = (layout, resources) =>
      device.createBindGroup({ layout, entries: resources.map((resource, binding) => ({ binding, resource })) });
    const room = (command) => (command.do === "dispatch" ? roundUp(shaders[command.shader].param_bytes, 16) : 0);
    const total = commands.reduce((sum, command) => sum + roundUp(room(command), UNIFORM_ALIGNMENT), 0);
    const params = new Uint32Array(total / 4);
    const uniforms = this.#allocate(total, GPUBufferUsage.UNIFORM);
    let offset = 0;
    this.#commands = commands.map((command) => {
      if (command.do !== "dispatch") return command;
      const { pipeline, layouts } = programs[command.shader];
      const bound = command.buffers.map((number) => ({ buffer: this.#buffers[number] }));
      if (shaders[command.shader].reports) bound.push({ buffer: this.#reports });
      const own = { buffer: uniforms, offset, size: room(command) };
      params.set(command.params, offset / 4);
      offset += roundUp(own.size, UNIFORM_ALIGNMENT);
      return { ...command, pipeline, bindings: [group(layouts[0], bound), group(layouts[1], [own])] };
    });
    device.queue.writeBuffer(uniforms, 0, params);
  }

  #submit(inputs, times) {
    const device = this.#device;
    for (const port of this.#manifest.inputs) writeInput(device, this.#buffers[port.buffer], port, inputs[port.name]);
    const encoder = device.createCommandEncoder();
    if (this.#reports) encoder.clearBuffer(this.#reports, 0, this.#reads.at(-1).size);
    for (let turn = 0; turn < times; turn++) this.#encode(encoder);
    const staging = this.#idleStaging.pop() ?? this.#allocate(Math.max(4, this.#readBytes), GPUBufferUsage.MAP_READ);
    if (!this.#readBytes) encoder.clearBuffer(staging); // so that mapping it waits for the commands
    for (const { buffer, offset, size, place } of this.#reads) {
      if (size) encoder.copyBufferToBuffer(buffer, offset, staging, place, size);
    }
    device.queue.submit([encoder.finish()]);
    return staging;
  }

  #encode(encoder) {
    const buffers = this.#buffers;
    let pass = null;
    for (const command of this.#commands) {
      if (command.do === "dispatch") {
        pass ??= encoder.beginComputePass();
        pass.setPipeline(command.pipeline);
        command.bindings.forEach((group, number) => pass.setBindGroup(number, group));
        pass.dispatchWorkgroups(...command.groups);
        continue;
      }
      pass?.end();
      pass = null;
      if (command.do === "clear") {
        encoder.clearBuffer(buffers[command.buffer], command.offset, command.size);
      } else {
        const { source, source_offset, target, target_offset, size } = command;
        encoder.copyBufferToBuffer(buffers[source], source_offset, buffers[target], target_offset, size);
      }
    }
    pass?.end();
  }
}
