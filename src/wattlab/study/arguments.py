"""A configuration as arguments and environment variables. No shell is involved."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wattlab.schema.fields import Value, value_text
from wattlab.schema.study import Model


@dataclass(frozen=True)
class Invocation:
    command: tuple[str, ...]
    env: dict[str, str]


def invocation(model: Model, values: Mapping[str, Value], run_dir: Path) -> Invocation:
    def expand(text: str) -> str:
        return text.replace("{run_dir}", str(run_dir))

    command = [expand(word) for word in model.command]
    env = {}
    for name, parameter in model.parameters.items():
        if name not in values:  # left to the script's own default
            continue
        text = value_text(values[name])
        if parameter.env is not None:
            env[parameter.env] = text
        elif parameter.arg is not None:
            command.append(text.join(expand(part) for part in parameter.arg.split("{}")))
        elif parameter.flag is not None and parameter.type != "bool":
            command += [parameter.flag, text]
        elif parameter.flag is not None and values[name]:
            command.append(parameter.flag)
    return Invocation(tuple(command), env)
