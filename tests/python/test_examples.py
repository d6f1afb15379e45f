"""The examples that use pretrained models, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from small_models import onnx_runtime

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def printed_by(example, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / example, *arguments], text=True).splitlines()


def test_embedded_sentences_are_as_near_as_by_onnx_runtime(device):
    from huggingface_hub import errors, hf_hub_download
    from tokenizers import Tokenizer

    try:
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except errors.LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()

    question, *rows = printed_by("embed_sentences.py", "--device", device)
    similarities, sentences = zip(*(row.split(None, 1) for row in rows), strict=True)
    assert sentences[0] == "A compiler can speed up neural network inference."

    def unpadded_vector(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = onnx_runtime(model, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    asked = unpadded_vector(question)
    for similarity, sentence in zip(similarities[:2], sentences, strict=False):
        assert float(similarity) == pytest.approx(unpadded_vector(sentence) @ asked, abs=3e-3)


@pytest.mark.slow
def test_the_photograph_shows_a_cat(device):
    rows = printed_by("classify_photograph.py", "--device", device)
    assert len(rows) == 5
    assert "cat" in rows[0]
