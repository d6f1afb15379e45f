"""Ranks sentences by how near their meaning is to a question's, with all-MiniLM-L6-v2.

pip install huggingface_hub 'tokenizers<1'
python examples/embed_sentences.py "Which animal barks?" "A dog is loud." "Paris is in France."
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SENTENCES = [
    "How do I make my model run faster?",
    "The bakery opens at seven.",
    "A compiler can speed up neural network inference.",
    "She walked her dog along the river.",
]


def embed(engine: ferrule.Engine, tokenizer: Tokenizer, sentences: list[str]) -> NDArray[np.float32]:
    """A vector of length 1 for each sentence."""
    encoded = tokenizer.encode_batch(sentences)
    ids = np.array([sentence.ids for sentence in encoded], np.int64)
    mask = np.array([sentence.attention_mask for sentence in encoded], np.int64)
    outputs = engine.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[:, :, None]).sum(axis=1, dtype=np.float32)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by how near they are to the first.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    # The batch and the length stay open, so this one engine takes any sentences.
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    engine = ferrule.build(model, device=arguments.device, precision="fp16")

    vectors = embed(engine, tokenizer, arguments.sentences)
    similarities = vectors[1:] @ vectors[0]
    print(arguments.sentences[0])
    for position in np.argsort(-similarities):
        print(f"{similarities[position]:6.3f}  {arguments.sentences[1 + position]}")


if __name__ == "__main__":
    main()
