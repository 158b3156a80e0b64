"""A small project in the layout of `mutation_runner.py`."""

import json
import shlex
import sys

TRAIN = """\
import json, os, sys, time
with open("calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if "load" in sys.argv:
    while True:
        pass
if os.path.exists("hang") and len(open("calls").readlines()) == 2:
    time.sleep(60)
sum(range(500_000))
print("ACCURACY: 0.1\\nAccuracy: 0.9")
"""
PARAMETERS = {
    "epochs": {"flag": "-e", "type": "int", "default": 3, "range": [1, 5]},
    "lr": {
        "flag": "--lr",
        "type": "float",
        "default": 0.01,
        "range": [0.001, 0.1],
        "distribution": "log_uniform",
    },
    "seed": {"flag": "--seed", "type": "int", "default": None, "range": [0, 9999]},
}
NET = {"repo": "toy", "model": "net"}
LOAD = {"repo": "toy", "model": "load"}


def write_project(folder, **changes):
    (folder / "repos/toy").mkdir(parents=True, exist_ok=True)
    (folder / "repos/toy/train.py").write_text(TRAIN)
    toy = {
        "path": "repos/toy",
        "train_script": shlex.join([sys.executable, "-S", "train.py"]),
        "models": ["default", "net", "load"],
        "model_flag": "-n",
        "required_args": {"data": "-d 'two words'"},
        "supported_hyperparams": PARAMETERS,
        "performance_metrics": {"log_patterns": {"accuracy": "accuracy: ([0-9.]+)"}},
    }
    (folder / "models_config.json").write_text(json.dumps({"models": {"toy": toy | changes}}))


def write_experiments(folder, *entries, **top):
    (folder / "plan.json").write_text(json.dumps({**top, "experiments": entries}))
    return folder / "plan.json"
