// Typed arrays into and out of buffers. WebGPU moves whole 4-byte words.

const typeName = (value) => (value === null ? "null" : (value?.[Symbol.toStringTag] ?? value?.constructor?.name));

export function checkInputs(ports, inputs) {
  const names = ports.map((port) => port.name);
  const expected = names.length ? `the inputs are ${JSON.stringify(names)}` : "there are no inputs";
  if (typeof inputs !== "object" || inputs === null || Array.isArray(inputs) || ArrayBuffer.isView(inputs)) {
    throw new TypeError(`run takes an object of named arrays, not ${typeName(inputs)}: ${expected}`);
  }
  for (const name of Object.keys(inputs)) {
    if (!names.includes(name)) throw new TypeError(`${JSON.stringify(name)} is not an input: ${expected}`);
  }
  for (const { name, type, length, shape } of ports) {
    const label = `input ${JSON.stringify(name)}`;
    if (!Object.hasOwn(inputs, name)) throw new TypeError(`${label} is missing`);
    const value = inputs[name];
    if (!ArrayBuffer.isView(value) || typeName(value) !== type) {
      throw new TypeError(`${label} must be of type ${type}, not ${typeName(value)}`);
    }
    if (value.length !== length) {
      throw new RangeError(`${label} must have length ${length}, for shape [${shape.join(", ")}], not ${value.length}`);
    }
  }
}

export function writeInput(device, buffer, port, value) {
  let bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (bytes.length % 4) {
    const padded = new Uint8Array((bytes.length + 3) & ~3);
    padded.set(bytes);
    bytes = padded;
  }
  if (bytes.length) device.queue.writeBuffer(buffer, port.offset, bytes);
}

/** The offset and size of the words that hold an output. */
export function outputSpan({ extent: [low, high] }) {
  return [low & ~3, ((high + 3) & ~3) - (low & ~3)];
}

/** A new typed array, in C order, from the bytes of the output's span. */
export function readOutput(port, span) {
  const { shape, strides, element_size: size } = port;
  const result = new globalThis[port.type](port.length);
  const bytes = new Uint8Array(result.buffer);
  const start = port.offset - outputSpan(port)[0];
  let filled = 0;
  const gather = (axis, place) => {
    if (axis === shape.length) {
      for (let k = 0; k < size; k++) bytes[filled++] = span[place + k];
    } else {
      for (let k = 0; k < shape[axis]; k++) gather(axis + 1, place + k * strides[axis]);
    }
  };
  if (strides) gather(0, start);
  else bytes.set(span.subarray(start, start + bytes.length));
  return result;
}
