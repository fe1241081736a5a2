// The errors and printed lines that kernels leave in the report buffer.

import { formatField } from "./numbers.js";

export class ShoalError extends Error {
  name = "ShoalError";
}
export class UnsupportedError extends ShoalError {
  name = "UnsupportedError";
}
export class DeviceError extends ShoalError {
  name = "DeviceError";
}
export class BoundsError extends ShoalError {
  name = "BoundsError";
}
export class AssertionError extends ShoalError {
  name = "AssertionError";
}
export class ValueError extends ShoalError {
  name = "ValueError";
}

const ERRORS = { bounds: BoundsError, assert: AssertionError, value: ValueError, device: DeviceError };

/** Prints the lines, and throws the error if there is one. A record is a kernel's id, a message's number, and values. */
export function deliverReports({ messages, report_layout: layout }, bytes, print) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const word = (position) => view.getUint32(4 * position, true);
  const recordAt = (position) => {
    const message = messages[view.getBigUint64(4 * position, true).toString(16)]?.[word(position + 2) - 1];
    if (!message) {
      throw new DeviceError("a kernel's report is damaged; an unchecked kernel may have written outside an array");
    }
    const values = position + layout.record_head;
    const pieces = message.pieces.map((piece) =>
      typeof piece === "string" ? piece : formatField(piece, view, 4 * (values + piece.word)),
    );
    return { kind: message.kind, text: pieces.join(""), end: values + message.words };
  };

  const end = Math.min(layout.print_start + word(layout.printed), bytes.length / 4);
  for (let position = layout.print_start; position + layout.record_head <= end && word(position);) {
    const record = recordAt(position);
    print(record.text);
    position = record.end;
  }
  const dropped = word(layout.dropped);
  if (dropped) {
    print(
      `... and ${dropped.toLocaleString("en-US")} more that didn't fit: print less between one read-back and the next`,
    );
  }
  if (word(layout.failed)) {
    const { kind, text } = recordAt(layout.error_start);
    throw new ERRORS[kind](text);
  }
}
