import csv
import json

import pytest
from support.mutation import LOAD, NET, write_experiments, write_project
from support.processes import WATTLAB, wait_until

FLAGS = ("mutate", "-r", "toy", "-m", "net", "-mt", "epochs,lr", "-mr", "0", "-o", "out")


@pytest.fixture(autouse=True)
def _project(tmp_path):
    write_project(tmp_path)


def calls(tmp_path):
    path = tmp_path / "repos/toy/calls"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def summary(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def documents(folder):
    return [json.loads(p.read_text()) for p in sorted(folder.glob("runs/*/experiment.json"))]


def test_list_and_dry_run_write_nothing(wattlab, tmp_path):
    assert "toy: default, net, load" in wattlab("mutate", "-l").stdout
    listed = json.loads(wattlab("mutate", "-l", "--json", "-c", "models_config.json").stdout)
    assert [model["model"] for model in listed["models"]] == ["default", "net", "load"]
    dry = json.loads(wattlab(*FLAGS, "-n", "4", "-s", "7", "--dry-run", "--json").stdout)
    assert (dry["requested"], dry["planned"], len(dry["runs"])) == (4, 4, 4)
    assert (calls(tmp_path), (tmp_path / "out").exists()) == ([], False)


def test_a_governor_on_the_command_line_is_required(wattlab, tmp_path):
    done = wattlab(*FLAGS, "-g", "performance")
    assert (done.returncode, "no CPU governor" in done.stderr, calls(tmp_path)) == (2, True, [])


@pytest.mark.slow
def test_a_killed_study_resumes_and_rebuilds_its_files(wattlab, start, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "repos/toy/hang").touch()
    runner = start(WATTLAB, *FLAGS, "-n", "3")
    wait_until(lambda: len(calls(tmp_path)) == 2)
    runner.kill()
    runner.wait()
    for path in out.glob("runs/*/experiment.json"):
        path.unlink()
    done = wattlab(*FLAGS, "-n", "3")
    assert done.returncode == 0, done.stderr
    made = calls(tmp_path)
    assert (len(made), made[1], made[0][:4]) == (4, made[2], ["-n", "net", "-d", "two words"])
    assert sorted(d["training_success"] for d in documents(out)) == [False, True, True, True]
    rows = summary(out)
    passed = [(r["hyperparam_epochs"], r["hyperparam_lr"]) for r in rows]
    assert passed == [(call[5], call[7]) for call in (made[0], *made[2:])]
    assert {(r["perf_accuracy"], r["training_success"]) for r in rows} == {("0.9", "True")}

    again = wattlab(*FLAGS, "-n", "3")
    assert (again.returncode, calls(tmp_path)) == (0, made)
    assert "already complete" in again.stderr


@pytest.mark.slow
def test_solo_and_parallel_files_keep_estimates_apart(wattlab, tmp_path):
    job = NET | {"hyperparameters": {"epochs": 2}}
    load = LOAD | {"hyperparameters": {"epochs": 1, "dropout": 0.2}}
    file = write_experiments(tmp_path, job, {"foreground": job, "background": load})
    done = wattlab("mutate", "-ec", file, "--json")
    result = json.loads(done.stdout)
    assert (result["succeeded"], "`dropout`" in result["warnings"][0]) == (2, True)
    assert ["-n", "load", "-d", "two words", "-e", "1"] in calls(tmp_path)

    solo, parallel = documents(tmp_path / "runs/plan")
    assert parallel["experiment_id"].endswith("_parallel")
    behind = parallel["background"]
    assert (behind["model"], behind["hyperparameters"]) == ("load", {"epochs": 1})
    for job in (solo, parallel["foreground"]):
        assert job["hyperparameters"] == {"epochs": 2}
        assert job["assumed_hyperparameters"] == {"lr": 0.01}
        assert set(job["energy_metrics"].values()) == {None}
        assert job["energy"]["cpu"]["method"] == "estimated"
    for row in summary(tmp_path / "runs/plan"):
        assert row["energy_cpu_total_joules"] == row["energy_gpu_total_joules"] == ""
        assert float(row["energy_cpu_estimated_joules"]) > 0


def test_any_study_exports_measurements_and_keeps_text_as_text(
    wattlab, write_study, sim_gpu, tmp_path
):
    choice = 'parameters.loss = { flag = "--loss", type = "choice", values = ["=1+1"] }\n'
    done = wattlab("study", write_study("time.sleep(0.5)", 1, choice), "-o", "out", env=sim_gpu)
    assert done.returncode == 0, done.stderr
    (row,), (document,) = summary(tmp_path / "out"), documents(tmp_path / "out")
    assert (row["hyperparam_loss"], document["hyperparameters"]) == ("'=1+1", {"loss": "=1+1"})
    gpu_j = document["energy_metrics"]["gpu_energy_total_joules"]
    assert float(row["energy_gpu_total_joules"]) == gpu_j > 0


@pytest.mark.slow
def test_the_files_have_every_key_of_the_real_ones(wattlab, outside_data, tmp_path):
    def keys(document):
        own = ("hyperparameters", "performance_metrics")
        inner = {k: v for k, v in document.items() if isinstance(v, dict) and k not in own}
        return set(document) | {f"{k}.{name}" for k, v in inner.items() for name in keys(v)}

    file = write_experiments(tmp_path, NET, {"foreground": NET, "background": LOAD})
    assert wattlab("mutate", "-ec", file, "-o", "out").returncode == 0
    real = outside_data / "energy-study/results/run_20251210_224430"
    theirs = sorted(real.glob("VulBERTa*/experiment.json"))
    for path, ours in zip(theirs, documents(tmp_path / "out"), strict=True):
        assert keys(json.loads(path.read_text())) <= keys(ours)
    fixed = [name for name in summary(real)[0] if not name.startswith("hyperparam_")]
    assert [name for name in summary(tmp_path / "out")[0] if name in fixed] == fixed


def test_a_dry_run_with_a_background_is_json(wattlab, tmp_path):
    file = write_experiments(tmp_path, {"foreground": NET, "background": LOAD})
    dry = json.loads(wattlab("mutate", "-ec", file, "--dry-run", "--json").stdout)
    assert [load["name"] for load in dry["backgrounds"]] == [dry["runs"][0]["background"]]
