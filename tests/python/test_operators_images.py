"""Convolution, pooling, resizing and sampling against ONNX Runtime."""

import numpy as np

from onnx_cases import case, constant, floats, in_every_form, ints, reals, weights

SIGNAL = floats(2, 4, 11)
IMAGE = floats(2, 4, 7, 9)
VOLUME = floats(1, 2, 4, 5, 6)
SAME = ("SAME_UPPER", "SAME_LOWER")

CONVOLUTIONS = [
    case("Conv", SIGNAL, weights(6, 2, 3), weights(6), group=2, dilations=[2], pads=[4, 0], opset=7),
    case("Conv", IMAGE, weights(3, 4, 2, 3), pads=[3, 0, 1, 4], strides=[3, 2]),
    case("Conv", VOLUME, weights(3, 2, 2, 3, 1), weights(3), pads=[1, 0, 1, 0, 2, 1], strides=[1, 2, 3]),
    case("Conv", floats(0, 4, 7, 9), weights(3, 4, 3, 3)),
    case("Conv", IMAGE.astype(np.float16), constant(floats(3, 4, 3, 3, dtype=np.float16) / 4)),
    *(case("Conv", IMAGE, weights(3, 4, 4, 2), auto_pad=pad, strides=[2, 4]) for pad in (*SAME, "VALID")),
    case("ConvTranspose", IMAGE, weights(4, 3, 2, 2), weights(3), strides=[2, 2]),
    case("ConvTranspose", IMAGE, weights(4, 3, 4, 6), strides=[2, 3], pads=[1, 4, 3, 0], group=2),
    case("ConvTranspose", IMAGE, weights(4, 3, 4, 3), strides=[2, 1], pads=[5, 1, 0, 2], dilations=[1, 2]),
    case("ConvTranspose", IMAGE, weights(4, 1, 2, 2), strides=[2, 2], output_padding=[1, 1], group=4),
    case("ConvTranspose", IMAGE, weights(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    case("ConvTranspose", IMAGE, weights(4, 2, 3, 1), strides=[2, 3], dilations=[3, 1], group=2),
    case("ConvTranspose", IMAGE, weights(4, 2, 3, 4), strides=[2, 2], output_shape=[14, 17]),
    *(
        case("ConvTranspose", SIGNAL, weights(4, 2, k), strides=[3], auto_pad=pad)
        for pad in SAME
        for k in (4, 6)
    ),
    case("ConvTranspose", VOLUME, weights(2, 3, 2, 3, 2), strides=[2, 1, 2], pads=[0, 1, 0, 0, 1, 1]),
    case("Col2Im", floats(2, 12, 12), ints(5, 7), ints(2, 3), strides=[2, 2], pads=[1, 1, 0, 1]),
    case(
        "DeformConv",
        IMAGE,
        weights(6, 2, 2, 2),
        floats(2, 16, 4, 9) * 2,
        weights(6),
        floats(2, 8, 4, 9),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 0, 1],
        opset=22,
    ),
]

WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 4], "strides": [3, 2], "ceil_mode": 1},
    {"kernel_shape": [1, 1], "strides": [4, 5], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [2, 1, 1, 1]},
    *({"kernel_shape": [4, 3], "strides": [2, 3], "auto_pad": pad} for pad in (*SAME, "VALID")),
]
POOLS = [
    *(case("MaxPool", IMAGE - 5, outputs=2, **window) for window in WINDOWS),
    *(case("AveragePool", IMAGE, count_include_pad=pad, **window) for window in WINDOWS for pad in (0, 1)),
    case("LpPool", IMAGE, p=3, **WINDOWS[0]),
    case("MaxPool", IMAGE, outputs=2, storage_order=1, **WINDOWS[0]),
    case("MaxPool", (IMAGE * 30).astype(np.int8), **WINDOWS[0]),
    case("MaxPool", VOLUME, kernel_shape=[2, 2, 3], opset=7),
    case("AveragePool", SIGNAL, kernel_shape=[4], pads=[2, 1], opset=7),
    *(case(f"Global{kind}Pool", x) for kind in ("Average", "Max", "Lp") for x in (SIGNAL, VOLUME)),
    case("MaxUnpool", floats(1, 2, 2), np.array([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2]),
    case("LRN", IMAGE, size=3, alpha=0.3),
]

TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
RESIZES = [
    *(
        case("Resize", IMAGE, None, None, ints(2, 4, *size), mode=mode, coordinate_transformation_mode=way)
        for way in TRANSFORMATIONS
        for mode, size in (("nearest", (12, 4)), ("linear", (1, 20)), ("cubic", (10, 5)))
    ),
    *(
        case(
            "Resize",
            IMAGE,
            None,
            reals(1, 1, 1.7, 0.5),
            mode="linear",
            coordinate_transformation_mode=way,
            opset=opset,
        )
        for way, opset in (("half_pixel", 13), ("align_corners", 18), ("half_pixel_symmetric", 19))
    ),
    *(
        case(
            "Resize",
            IMAGE,
            None,
            reals(1, 1, 2, 0.5),
            nearest_mode=rounding,
            coordinate_transformation_mode=way,
        )
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        for way in ("asymmetric", "half_pixel")
    ),
    case("Resize", IMAGE, reals(), reals(), ints(2, 4, 3, 20), mode="linear", opset=11),
    case(
        "Resize",
        IMAGE,
        reals(),
        reals(1, 1, 2, 3),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        opset=11,
    ),
    case("Resize", SIGNAL, None, reals(1, 1, 2.5)),
    case("Resize", VOLUME, None, reals(1, 1, 2, 0.6, 1.5), mode="linear"),
    case("Resize", (IMAGE * 30).astype(np.int32), None, reals(1, 1, 3, 2)),
    case("Resize", IMAGE, None, reals(1, 1, 1.5, 0.7), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    *(
        case("Resize", IMAGE, None, None, ints(3, 4), axes=[2, 3], mode=mode, antialias=1, exclude_outside=1)
        for mode in ("linear", "cubic")
    ),
    *(
        case(
            "Resize",
            IMAGE,
            None,
            None,
            ints(11, 5),
            axes=[2, 3],
            mode="linear",
            keep_aspect_ratio_policy=policy,
        )
        for policy in ("not_larger", "not_smaller")
    ),
    case(
        "Resize",
        IMAGE,
        reals(0, 0, 0.2, -0.1, 1, 1, 1.3, 0.8),
        None,
        ints(2, 4, 5, 6),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    ),
    *(case("Resize", IMAGE, reals(1, 1, 0.6, 2), mode=mode, opset=10) for mode in ("nearest", "linear")),
    *(
        case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
        for mode in ("nearest", "linear")
    ),
    case("Upsample", IMAGE, reals(1, 1, 3, 2), opset=9),
]

REGIONS = np.array([[0.4, 1.1, 6.2, 5.3], [-3, 2, 12.5, 9], [4, 4, 4.2, 4.1]], np.float32)
CORNERS = np.abs(floats(2, 60, 2))
BOXES = np.concatenate([CORNERS, CORNERS + np.abs(floats(2, 60, 2, seed=1)) + 0.3], axis=2)
SCORES = floats(2, 3, 60)
SAMPLING = [
    *(
        case(
            "GridSample",
            IMAGE,
            floats(2, 5, 6, 2) * 1.3,
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    ),
    case("GridSample", IMAGE, floats(2, 1, 6, 2), mode="bilinear", opset=16),
    case("GridSample", VOLUME, floats(1, 2, 3, 4, 3), padding_mode="reflection"),
    *(case("AffineGrid", floats(2, 2, 3), ints(2, 1, 4, 3), align_corners=aligned) for aligned in (0, 1)),
    *(
        case(
            "RoiAlign",
            IMAGE,
            REGIONS,
            np.array([1, 0, 1]),
            mode=mode,
            sampling_ratio=ratio,
            output_height=2,
            output_width=3,
            spatial_scale=0.9,
            opset=opset,
        )
        for mode, ratio, opset in (("avg", 0, 10), ("avg", 0, 16), ("avg", 2, 16), ("max", 1, 16))
    ),
    case("RoiAlign", IMAGE, REGIONS[:0], np.zeros(0, np.int64)),
    case(
        "MaxRoiPool", IMAGE, np.insert(REGIONS, 0, [1, 0, 1], axis=1), pooled_shape=[2, 3], spatial_scale=0.8
    ),
    case("NonMaxSuppression", BOXES, SCORES, ints(2**62), reals(0.3), reals(-0.5)),
    case("NonMaxSuppression", BOXES, SCORES, ints(4), reals(0.1), center_point_box=1),
    case("NonMaxSuppression", BOXES, SCORES, ints(4), reals(0.5), reals(9)),
    case("NonMaxSuppression", BOXES[:, :0], SCORES[:, :, :0], ints(4)),
    case("NonMaxSuppression", BOXES, SCORES),
]


@in_every_form(CONVOLUTIONS)
def test_convolutions(case, form, device):
    case.check(form, device)


@in_every_form(POOLS)
def test_pools(case, form, device):
    case.check(form, device)


@in_every_form(RESIZES)
def test_resizes(case, form, device):
    case.check(form, device)


@in_every_form(SAMPLING)
def test_sampling(case, form, device):
    case.check(form, device)
