"""Pretrained models from Hugging Face against ONNX Runtime, at two shapes each with one engine.

They are downloaded and exported on first use, into FERRULE_MODEL_DIR if that is set.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ferrule
from onnx_cases import build, floats, integers, run_onnxruntime
from small_models import relative_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """Gives the file that `write(path)` makes, unless an earlier run left it."""
    folder = Path(os.environ.get("FERRULE_MODEL_DIR") or tmp_path_factory.mktemp("models"))
    folder.mkdir(parents=True, exist_ok=True)

    def get(name, write):
        path = folder / f"{name}.onnx"
        if not path.exists():
            write(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    return get


def export(path, module, forward, feed, axes, output_names):
    """Exports `forward(module, *inputs)`. `axes` names the open sizes of each input."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.module = module

        def forward(self, *inputs):
            return forward(self.module, *inputs)

    example = tuple(map(torch.from_numpy, feed.values()))
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            example,
            path,
            input_names=list(feed),
            output_names=output_names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def assert_close_to_onnxruntime(path, device, *feeds):
    engine = build(path, device)
    for feed in feeds:
        for (name, ours), theirs in zip(engine.run(feed).items(), run_onnxruntime(path, feed), strict=True):
            assert ours.shape == theirs.shape, name
            assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs), name


def padding_mask(batch, length):
    """Each item is one token shorter than the one before it."""
    return (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


def test_minilm_as_published(model_file, device):
    def download(path):
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)

    def feed(batch, length):
        return {
            "input_ids": integers(1000, 20000, batch, length),
            "attention_mask": padding_mask(batch, length),
            "token_type_ids": integers(0, 2, batch, length),
        }

    assert_close_to_onnxruntime(model_file("minilm", download), device, feed(1, 7), feed(3, 50))


def test_distilgpt2_with_its_key_cache(model_file, device):
    cache_names = [f"{kind}_{layer}" for layer in range(6) for kind in ("key", "value")]

    def feed(batch, length, past):
        return {
            "input_ids": integers(0, 50000, batch, length),
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        } | {f"past_{name}": floats(batch, 12, past, 64, seed=name) for name in cache_names}

    def forward(model, ids, mask, positions, *past):
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(6):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def write(path):
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
        tokens = {0: "batch", 1: "sequence"}
        axes = {"input_ids": tokens, "position_ids": tokens, "attention_mask": {0: "batch", 1: "total"}}
        axes |= {f"past_{name}": {0: "batch", 2: "past"} for name in cache_names}
        export(path, model, forward, feed(2, 3, 4), axes, ["logits", *cache_names])

    assert_close_to_onnxruntime(model_file("distilgpt2", write), device, feed(1, 9, 0), feed(2, 1, 12))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 5e-3), ("bf16", 4e-2)])
def test_t5_encoder_in_16_bits(precision, tolerance, model_file, device):
    """Its RMS norms are spelled out, and square values in the thousands."""

    def feed(batch, length):
        return {"input_ids": integers(3, 20000, batch, length)}

    def write(path):
        from transformers import T5EncoderModel

        model = T5EncoderModel.from_pretrained("google-t5/t5-small")
        axes = {"input_ids": {0: "batch", 1: "sequence"}}
        export(path, model, lambda model, x: model(x).last_hidden_state, feed(2, 5), axes, ["states"])

    path = model_file("t5_encoder", write)
    engine = ferrule.build(path, device=device, precision=precision, effort=0)
    for tokens in feed(1, 7), feed(3, 50):
        assert relative_error(engine.run(tokens)["states"], run_onnxruntime(path, tokens)[0]) < tolerance


def test_detr(model_file, device):
    def feed(batch, height, width):
        mask = np.ones((batch, height, width), np.int64)
        mask[1:, :, width * 3 // 4 :] = 0
        return {"pixel_values": floats(batch, 3, height, width), "pixel_mask": mask}

    def forward(model, pixels, mask):
        result = model(pixel_values=pixels, pixel_mask=mask)
        return result.logits, result.pred_boxes

    def write(path):
        from transformers import DetrForObjectDetection

        model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        axes = {
            "pixel_values": {0: "batch", 2: "height", 3: "width"},
            "pixel_mask": {0: "batch", 1: "height", 2: "width"},
        }
        export(path, model, forward, feed(2, 128, 160), axes, ["logits", "boxes"])

    assert_close_to_onnxruntime(model_file("detr", write), device, feed(1, 224, 288), feed(2, 150, 201))


def test_whisper_encoder(model_file, device):
    def feed(batch):
        return {"features": floats(batch, 80, 3000) / 2}

    def write(path):
        from transformers import WhisperModel

        encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        export(
            path,
            encoder,
            lambda model, x: model(x).last_hidden_state,
            feed(2),
            {"features": {0: "batch"}},
            ["states"],
        )

    assert_close_to_onnxruntime(model_file("whisper_encoder", write), device, feed(1), feed(2))
