"""The FLOPs of training a Hugging Face causal language model on a batch."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wattlab.efficiency.flops import token_flops
from wattlab.errors import WattlabError
from wattlab.formats.hf_config import read_hf_config
from wattlab.integrations.batches import Counts, token_shape
from wattlab.schema.model_shape import ModelShape


def batch_flops(model: Any) -> Callable[[Any], Counts]:
    """Gives no count, and no guess, for a model that the formula does not describe."""
    model = getattr(model, "_orig_mod", model)
    shape = _shape(model)
    checkpointed = shape and _checkpointed(model)

    def count(batch: Any) -> Counts:
        size = token_shape(batch)
        if shape is None or size is None or len(size) != 2 or not size[1]:
            return {}
        flops, executed = token_flops(shape, size[1], "train", "full")
        counts = {"flops": size[0] * size[1] * flops}
        if checkpointed:
            counts["hardware_flops"] = size[0] * size[1] * executed
        return counts

    return count


def _checkpointed(model: Any) -> bool:
    """Transformers renamed the property, and warns where the old name is read."""
    names = ("is_activation_checkpointing", "is_gradient_checkpointing")
    return next((bool(getattr(model, name)) for name in names if hasattr(model, name)), False)


def _shape(model: Any) -> ModelShape | None:
    """Frozen weights, as under LoRA, need no gradient, and other heads cost less."""
    kind = type(model)
    stock = kind.__module__.startswith(("transformers.", "torch.distributed."))
    if not (stock and kind.__name__.endswith(("ForCausalLM", "LMHeadModel"))):
        return None
    if not all(weight.requires_grad for weight in model.parameters()):
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            model.config.to_json_file(file := Path(folder, "config.json"), use_diff=False)
            return read_hf_config(file)
    except (WattlabError, OSError):
        return None
