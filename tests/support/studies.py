"""Small real studies."""

import csv
import json
import sys

EPOCHS = 'parameters.epochs = { flag = "--epochs", type = "int", range = [1, 16], scale = "log" }\n'
TRAIN = json.dumps([sys.executable, "-S", "train.py", "{run_dir}"])


def write_study(folder, script, runs, rest=EPOCHS):
    project = folder / "my project"
    project.mkdir(exist_ok=True)
    (project / "train.py").write_text("import json, os, sys, time\n" + script)
    path = project / "study.toml"
    path.write_text(f'name = "toy"\nruns = {runs}\ncommand = {TRAIN}\n{rest}')
    return path


def table_rows(folder):
    with (folder / "runs.csv").open(newline="") as file:
        return list(csv.DictReader(file))
