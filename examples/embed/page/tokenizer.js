// Uncased BERT's WordPiece tokenizer.

const SPECIAL = /(\[(?:PAD|UNK|CLS|SEP|MASK)\])/;
const IGNORED = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\uFFFD]/gu;
const IDEOGRAPHS =
  /[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]/gu;
const PUNCTUATION = /[\p{P}$+<=>^`|~]/gu;
const LONGEST_WORD = 100;

export class Tokenizer {
  #ids;

  /** Takes pairs of a piece and its id. */
  constructor(vocabulary) {
    this.#ids = new Map(vocabulary);
  }

  /** At most `most` ids, with the two that mark the start and the end. */
  encode(text, most) {
    const pieces = text
      .split(SPECIAL)
      .flatMap((part, k) => (k % 2 ? part : words(part).flatMap((word) => this.#pieces(word))));
    return ["[CLS]", ...pieces.slice(0, most - 2), "[SEP]"].map((piece) => this.#ids.get(piece));
  }

  /** Takes the longest known piece, again and again. */
  #pieces(word) {
    const letters = [...word];
    const pieces = [];
    if (letters.length > LONGEST_WORD) return ["[UNK]"];
    for (let start = 0, end = letters.length; start < letters.length;) {
      const piece = (start ? "##" : "") + letters.slice(start, end).join("");
      if (this.#ids.has(piece)) {
        pieces.push(piece);
        [start, end] = [end, letters.length];
      } else if (--end === start) {
        return ["[UNK]"];
      }
    }
    return pieces;
  }
}

function words(text) {
  const bare = text
    .replace(IGNORED, "")
    .replace(IDEOGRAPHS, " $& ")
    .normalize("NFD")
    .replace(/\p{Mn}/gu, "");
  const lower = Array.from(bare, (letter) => letter.toLowerCase()).join(""); // singly, so no sigma becomes a final one
  return lower.replace(PUNCTUATION, " $& ").match(/\S+/gu) ?? [];
}
