// Python's `format`, for the values that kernels print. The compiler has checked each spec against its type.

const SPEC = /^(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?(.)?$/su;
const GETTERS = {
  bool_: "getUint8",
  i8: "getInt8",
  u8: "getUint8",
  i16: "getInt16",
  u16: "getUint16",
  i32: "getInt32",
  u32: "getUint32",
  i64: "getBigInt64",
  u64: "getBigUint64",
  f16: "getUint16",
  f32: "getFloat32",
};
const RADICES = { b: 2, o: 8, x: 16, X: 16 };

export function formatField(field, view, offset) {
  const stored = view[GETTERS[field.type]](offset, true);
  if (field.type === "bool_" && !field.spec) return stored ? "True" : "False";
  const [, fill, align, sign, z, alternate, zero, width, separator, precision, type = ""] = SPEC.exec(field.spec) ?? [];
  const isFloat = field.type[0] === "f";
  let value = field.type === "f16" ? fromHalf(stored) : stored;
  if (isFloat && !/[eEfFgGn%]/.test(type)) value = shortest(value, field.type);
  const isNegative = value < 0 || Object.is(value, -0);
  const size = isNegative ? -value : value;
  const padding = { width: Number(width ?? 0), fill: fill ?? (zero ? "0" : " ") };

  let head = "";
  let body;
  if (isFloat || /[eEfFgG%]/.test(type)) {
    body = floatText(Number(size), type, precision && Number(precision), alternate);
  } else if (type === "c") {
    if (isNegative || value > 0x10ffff) return `${value} (not formatted as '${field.spec}')`;
    body = String.fromCodePoint(Number(value));
  } else {
    body = size.toString(RADICES[type] ?? 10);
    if (alternate && RADICES[type]) head = `0${type}`;
  }
  const showsMinus = isNegative && !(z && parseFloat(body) === 0);
  head = (showsMinus ? "-" : sign && sign !== "-" ? sign : "") + head;
  const side = align ?? (zero ? "=" : ">");
  if (separator && Number.isFinite(Number(value) * (type === "%" ? 100 : 1))) {
    const least = side === "=" && padding.fill === "0" ? padding.width - head.length : 0;
    body = grouped(body, separator, RADICES[type] ? 4 : 3, least);
  }
  return pad(head, /[EFGX]/.test(type) ? body.toUpperCase() : body, side, padding);
}

function pad(head, body, side, { width, fill }) {
  const spare = Math.max(0, width - [...head, ...body].length);
  if (side === "=") return head + fill.repeat(spare) + body;
  const before = { "<": 0, ">": spare, "^": spare >> 1 }[side];
  return fill.repeat(before) + head + body + fill.repeat(spare - before);
}

/** Separates the leading digits, after adding zeros until the whole is `least` long. */
function grouped(body, separator, count, least) {
  const [leading] = body.match(count === 4 ? /^.*/ : /^\d*/);
  const boundaries = new RegExp(`\\B(?=(.{${count}})+$)`, "g");
  for (let digits = leading; ; digits = `0${digits}`) {
    const text = digits.replace(boundaries, separator) + body.slice(leading.length);
    if (text.length >= least) return text;
  }
}

function floatText(size, type, precision, alternate) {
  if (type === "%") return `${floatText(size * 100, "f", precision, alternate)}%`;
  if (!Number.isFinite(size)) return Number.isNaN(size) ? "nan" : "inf";
  const pointed = (digits, decimals) => {
    const whole = digits.padStart(decimals + 1, "0");
    return decimals ? `${whole.slice(0, -decimals)}.${whole.slice(-decimals)}` : whole + (alternate ? "." : "");
  };
  const kind = type.toLowerCase();
  if (kind === "f") return pointed(scaled(size, precision ?? 6), precision ?? 6);
  const isShortest = !kind && precision === undefined;
  const count = kind === "e" ? (precision ?? 6) + 1 : Math.max(1, precision ?? 6);
  let [digits, exponent] = isShortest ? split(size.toExponential()) : significant(size, count);
  if (kind !== "e" && !alternate) digits = digits.replace(/(?<=.)0+$/, "");
  const limit = isShortest ? 16 : kind ? count : count - 1;
  if (kind === "e" || exponent < -4 || exponent >= limit) {
    const power = String(Math.abs(exponent)).padStart(2, "0");
    return `${pointed(digits, digits.length - 1)}e${exponent < 0 ? "-" : "+"}${power}`;
  }
  const decimals = Math.max(digits.length - 1 - exponent, kind ? 0 : 1);
  return pointed(digits.padEnd(exponent + 1 + decimals, "0"), decimals);
}

function split(exponential) {
  const [mantissa, exponent] = exponential.split("e");
  return [mantissa.replace(".", ""), Number(exponent)];
}

/** The digits of `size` times 10 ** `decimals`. Ties go to even, where `toFixed` would take them up. */
function scaled(size, decimals) {
  let below = 1n;
  for (; !Number.isInteger(size); size *= 2) below *= 2n;
  let above = BigInt(size);
  if (decimals < 0) below *= 10n ** BigInt(-decimals);
  else above *= 10n ** BigInt(decimals);
  const whole = above / below;
  return String(whole + (2n * (above % below) + (whole % 2n) > below ? 1n : 0n));
}

/** The first `count` digits, rounded, and the exponent of the first. */
function significant(size, count) {
  const exponent = split(size.toExponential(99))[1];
  const digits = scaled(size, count - 1 - exponent).padStart(count, "0");
  return [digits.slice(0, count), exponent + digits.length - count];
}

/** The number with the fewest digits that rounds to this f16 or f32. */
function shortest(value, type) {
  if (!value || !Number.isFinite(value)) return value;
  const round = type === "f16" ? roundToHalf : Math.fround;
  const size = Math.abs(value);
  for (let count = 1; ; count++) {
    const [digits, exponent] = significant(size, count);
    for (const step of [0, 1]) {
      // At a power of two, more numbers round to it from above than from below.
      const candidate = Number(`${Number(digits) + step}e${exponent + 1 - count}`);
      if (round(candidate) === size) return Math.sign(value) * candidate;
    }
  }
}

function roundToHalf(size) {
  const unit = 2 ** Math.max(-24, Math.floor(Math.log2(size)) - 10);
  return Number(scaled(size / unit, 0)) * unit;
}

function fromHalf(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  if (exponent === 31 && fraction) return NaN;
  const size = exponent === 31 ? Infinity : (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
  return bits >> 15 ? -size : size;
}
