"""Writes the vectors that the tests of examples/embed expect, using the model's own library on PyTorch.

Run it in an environment with sentence-transformers. The tests themselves need neither.
"""

import json
from importlib.metadata import version
from pathlib import Path

from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I bake bread?",
    "",
    "Naïve cafés in 東京 charge $4.50!",
    "Herring swim in shoals to confuse the animals that hunt them.",
    "The central bank raised interest rates again on Tuesday, although prices had begun to fall and several members of "
    "its committee argued that the economy was already slowing more quickly than anyone had forecast.",
]


def main() -> None:
    vectors = SentenceTransformer(MODEL, device="cpu").encode(SENTENCES)
    reference = {
        "model": MODEL,
        "made_with": {name: version(name) for name in ("sentence-transformers", "transformers", "torch")},
        "sentences": SENTENCES,
        "vectors": vectors.astype(float).round(6).tolist(),
    }
    (Path(__file__).parents[1] / "tests/api/export/embed_reference.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
