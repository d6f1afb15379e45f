"""Names what a photograph shows, with a pretrained ResNet-50 or any other ImageNet model of timm's.

pip install timm onnxscript scikit-image
python examples/classify_photograph.py [PHOTOGRAPH]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image, ImageOps

import ferrule


def main() -> None:
    parser = argparse.ArgumentParser(description="Name what a photograph shows.")
    parser.add_argument("photograph", nargs="?", help="the default is scikit-image's cat")
    parser.add_argument("--model", default="resnet50.a1_in1k")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    if arguments.photograph:
        photograph = ImageOps.exif_transpose(Image.open(arguments.photograph)).convert("RGB")
    else:
        photograph = Image.fromarray(skimage.data.chelsea())
    network = timm.create_model(arguments.model, pretrained=True).eval()
    crop_and_normalise = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = crop_and_normalise(photograph)[None]

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.onnx"
        torch.onnx.export(network, (images,), model, input_names=["images"], verbose=False)
        engine = ferrule.build(model, device=arguments.device, precision="fp16")

    (logits,) = engine.run({"images": images.numpy()}).values()
    weights = np.exp(logits[0] - logits.max())
    labels = timm.data.ImageNetInfo()
    for label in np.argsort(-weights)[:5]:
        print(f"{weights[label] / weights.sum():6.1%}  {labels.index_to_description(label)}")


if __name__ == "__main__":
    main()
