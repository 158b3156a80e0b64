"""Finding a causal language model by name or folder, and putting it on a device."""

import os
from importlib.util import find_spec
from typing import Any

from wattlab.errors import WattlabError

DEFAULT_MODEL = "openai-community/gpt2"


def load_model(name: str | None, device: str | None) -> tuple[str, Any, Any]:
    """Its name, the model and its tokenizer. Code that comes with a model is never run."""
    name = os.path.expanduser(name or DEFAULT_MODEL)
    if not os.path.isdir(name):
        if name.startswith(("/", ".")) or os.path.exists(name):
            raise WattlabError(f"{name} is not a folder. Give the one that holds config.json.")
        name = DEFAULT_MODEL if name == "gpt2" else name  # one download serves both names
    if not (find_spec("torch") and find_spec("transformers")):
        raise WattlabError(
            "A local model needs PyTorch and Transformers: pip install 'wattlab[llm]'. "
            "To time a server instead, give --url."
        )

    import transformers

    place = _device(device)
    auto: Any = transformers
    try:
        model = auto.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False)
        tokenizer = auto.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return name, model.to(place).eval(), tokenizer
    except Exception as error:  # each file format and the hub have their own
        raise WattlabError(
            f"Cannot load the model {name}: {first_line(error)}. Give the name of a causal "
            f"language model on the Hugging Face hub, such as {DEFAULT_MODEL}, or its folder."
        ) from error


def _device(name: str | None) -> Any:
    import torch

    if name is None:
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise WattlabError(
            f"Cannot use the device {name}: {first_line(error)}. Try --device cpu."
        ) from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
