"""The networks of the benchmarks, with random weights that behave like trained ones.

As libraries initialise them, many networks ignore their input, and their biases of 0 and scales of 1 would
let a compiler drop work that a trained network needs.
"""

from typing import Any

import torch
import torchvision
from torch import nn

VOCABULARY = 30522
# As in a trained network, a block only nudges its input, so rounding errors do not grow.
RESIDUAL_SCALE = 0.2


def vary_biases_and_scales(net: nn.Module) -> nn.Module:
    for module in net.modules():
        if isinstance(module, nn.LayerNorm):
            nn.init.normal_(module.weight, 1, 0.1)
        if isinstance(module, nn.LayerNorm | nn.Linear | nn.Conv2d) and module.bias is not None:
            nn.init.normal_(module.bias, 0, 0.02)
    return net.eval()


def measure_batch_norms(net: nn.Module, images: torch.Tensor) -> nn.Module:
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
            module.train()
    with torch.no_grad():
        net(images)
    return net.eval()


def resnet50() -> nn.Module:
    net = torchvision.models.resnet50().eval()
    for module in net.modules():
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(module.bn3.weight, RESIDUAL_SCALE)
    return measure_batch_norms(net, torch.randn(8, 3, 224, 224))


def mobile_network(name: str) -> nn.Module:
    """One of torchvision's networks of inverted residual blocks."""
    net = vary_biases_and_scales(torchvision.models.get_model(name))
    for block in net.modules():
        if getattr(block, "use_res_connect", False):
            *_, last = (module for module in block.modules() if isinstance(module, nn.BatchNorm2d))
            nn.init.constant_(last.weight, RESIDUAL_SCALE)
    return measure_batch_norms(net, torch.randn(8, 3, 224, 224))


def convnext_tiny() -> nn.Module:
    net = torchvision.models.convnext_tiny()
    for module in net.modules():
        if isinstance(module, torchvision.models.convnext.CNBlock):
            nn.init.normal_(module.layer_scale, RESIDUAL_SCALE, 0.05)
    return vary_biases_and_scales(net)


def vit(layers: int = 12) -> nn.Module:
    import timm

    net = timm.create_model("vit_base_patch16_224", depth=layers)
    nn.init.normal_(net.head.weight, 0, 0.02)
    for block in net.blocks:
        sharpen_attention(block.attn.qkv.weight[: 2 * net.embed_dim])
    return vary_biases_and_scales(net)


def sharpen_attention(projection: torch.Tensor) -> None:
    """With queries and keys as small as they start, softmax is a plain mean, and hides mistakes."""
    with torch.no_grad():
        projection *= 2


class Bert(nn.Module):
    """BERT-base as the transformers package has it, which is what people export."""

    def __init__(self, layers: int = 12) -> None:
        import transformers

        super().__init__()
        config = transformers.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=layers)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        for layer in self.bert.encoder.layer:
            sharpen_attention(layer.attention.self.query.weight)
            sharpen_attention(layer.attention.self.key.weight)
        vary_biases_and_scales(self)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class MergedBertLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.attention.self
        parts = (attention.query, attention.key, attention.value)
        self.heads = attention.num_attention_heads
        self.qkv_weight = nn.Parameter(torch.cat([part.weight for part in parts]))
        self.qkv_bias = nn.Parameter(torch.cat([part.bias for part in parts]))
        self.out, self.first_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
        self.up, self.down = layer.intermediate.dense, layer.output.dense
        self.second_norm = layer.output.LayerNorm

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        merged = nn.functional.linear(x, self.qkv_weight, self.qkv_bias)
        q, k, v = merged.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(attended))
        return self.second_norm(x + self.down(nn.functional.gelu(self.up(x))))


class MergedBert(nn.Module):
    """The same function as a `Bert`, written to be fast in PyTorch: one projection and fused attention."""

    def __init__(self, original: Bert) -> None:
        super().__init__()
        tables = original.bert.embeddings
        self.words, self.norm = tables.word_embeddings, tables.LayerNorm
        self.places = nn.Parameter(tables.position_embeddings.weight + tables.token_type_embeddings.weight[0])
        self.layers = nn.ModuleList(MergedBertLayer(layer) for layer in original.bert.encoder.layer)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        mask = None if attention_mask is None else attention_mask[:, None, None].bool()
        x = self.norm(self.words(input_ids) + self.places[: input_ids.shape[1]])
        for layer in self.layers:
            x = layer(x, mask)
        return x


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """The classic U-Net of 64 to 1024 channels and two classes, with padding and batch norms."""

    def __init__(self) -> None:
        super().__init__()
        widths = (64, 128, 256, 512)
        self.down = nn.ModuleList(map(double_convolution, (3, *widths[:-1]), widths))
        self.bottom = double_convolution(widths[-1], 2 * widths[-1])
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[::-1])
        self.up = nn.ModuleList(double_convolution(2 * width, width) for width in widths[::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = []
        for down in self.down:
            skipped.append(down(x))
            x = nn.functional.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skipped.pop(), enlarge(x)], 1))
        return self.head(x)


def unet() -> nn.Module:
    return measure_batch_norms(UNet().eval(), torch.randn(2, 3, 128, 128))
