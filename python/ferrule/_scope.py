"""Marking a super kernel in a PyTorch module, without importing PyTorch before it is in use."""

from contextlib import AbstractContextManager

# The ONNX metadata that the importer reads, which are also the keys of the annotation.
NAME_KEY = "ferrule.super_kernel"
OPTIONS_KEY = "ferrule.super_kernel_options"


def super_kernel(name: str | None, **options: str | int | bool) -> AbstractContextManager[None]:
    """Makes the operators of a `with` block in a module's forward run as one launch, once it is compiled.

    Blocks of one name are one scope, and an inner block wins. None leaves a block out of the scope around it.
    The options are `strict`, `form`, `blocks` and `early_start`. Eager PyTorch is not affected.
    """
    from torch.fx import traceback

    # torch.compile traces this function too, so it keeps to plain operations on constants.
    items = [
        f"{key.replace('_', '-')}={int(value) if isinstance(value, bool) else value}"
        for key, value in options.items()
    ]
    return traceback.annotate({NAME_KEY: name, OPTIONS_KEY: ":".join(items)})
