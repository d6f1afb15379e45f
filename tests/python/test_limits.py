import pytest

import ferrule
from onnx_cases import build, parse


def test_an_absurdly_long_list_of_sizes_is_refused(device):
    model = parse("""
        model (float[1, 1, 2, 2] x, int64[1000000] sizes) => (float[?, ?, ?, ?] y) {
            y = Resize(x, "", "", sizes)
        }""")
    with pytest.raises(ferrule.Error, match="has 1000000 entries"):
        build(model, device)
