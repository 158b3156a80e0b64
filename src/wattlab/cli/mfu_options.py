"""The options about a model and its hardware that `mfu` and `show` share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

F = TypeVar("F", bound=Callable[..., None])

PANELS: dict[str, dict[str, tuple[type, str]]] = {
    "The model, for MFU": {
        "flops_per_sample": (float, "FLOPs of one sample, forward and backward, such as 1e14."),
        "flops_per_token": (float, "The same for one token."),
        "hf_config": (Path, "A Hugging Face config.json, or its folder."),
        "params": (float, "Parameters that a token uses, for the 6N rule."),
        "layers": (int, "With --params, to count attention."),
        "attention_width": (int, "With --layers: heads × head size."),
        "seq_len": (float, "Tokens in a sample; in decoding, the mean length of the context."),
        "phase": (str, "train (the default), forward, prefill or decode."),
        "recompute": (str, "For HFU: none (the default), attention, selective or full."),
        "hardware_flops_per_sample": (float, "For HFU: FLOPs executed, recomputation included."),
        "hardware_flops_per_token": (float, "The same for one token."),
        "batch_size": (float, "Sequences that one copy of the model decodes together."),
        "weight_bits": (float, "Bits of a weight in decoding, if not those of --dtype."),
    },
    "The hardware, for MFU": {
        "gpu": (str, "The card's whole name, as nvidia-smi gives it."),
        "gpus": (int, "How many devices did the work."),
        "dtype": (str, "Which peak: bf16 (the default), fp16, tf32, fp32, fp8 or int8."),
        "peak_tflops": (float, "One device's dense peak, in place of the table's."),
        "peak_gb_per_s": (float, "One device's memory bandwidth, in place of the table's."),
    },
}


def with_mfu_options(command: F) -> F:
    """Has Typer pass them in the command's `**options`, as `None` where they are left out."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    for panel, options in PANELS.items():
        for name, (kind, text) in options.items():
            hint: Any = Annotated[kind | None, typer.Option(help=text, rich_help_panel=panel)]
            only = inspect.Parameter.KEYWORD_ONLY
            own.append(inspect.Parameter(name, only, default=None, annotation=hint))
    vars(command)["__signature__"] = signature.replace(parameters=own)
    return command
