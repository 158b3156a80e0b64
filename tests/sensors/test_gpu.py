import csv
import random
import time

import pytest
from support.gpu import Wave, steady, uuid
from support.processes import WATTLAB, window_s

TICK_J = 400 * 0.1


def cards(summary):
    return {d["id"]: d for d in summary["devices"] if d["kind"] == "gpu"}


@pytest.mark.slow
def test_runs_of_random_length_and_phase_are_within_one_tick(start, show, sim_gpu, tmp_path):
    rng, runs = random.Random(7), []
    for number, (length_s, count) in enumerate([(20.4, 8), (20, 1), (0, 8), (0, 1), (0, 1)]):
        length_s = length_s or rng.uniform(0.6, 9)
        time.sleep(rng.uniform(0, 1))
        env = sim_gpu | {"NVML_SIM_GPUS": str(count)}
        runs.append((start(WATTLAB, "run", "-o", number, "sleep", length_s, env=env), count))
    for number, (process, count) in enumerate(runs):
        assert process.wait() == 0
        summary, window = show(number), window_s(tmp_path / str(number))
        true_j = [Wave().between_j(*window, card) for card in range(count)]
        found_j = [cards(summary)[uuid(card)]["energy"]["joules"] for card in range(count)]
        assert found_j == pytest.approx(true_j, abs=TICK_J)
        gpu = summary["energy"]["gpu"]
        assert (gpu["method"], gpu["scope"], gpu["coverage"]) == ("counter", "device", 1)
        assert gpu["joules"] == pytest.approx(sum(found_j))
        assert number > 1 or gpu["joules"] == pytest.approx(sum(true_j), rel=0.01)
        assert summary["warnings"] == []


@pytest.mark.parametrize(
    ("env", "expected", "shared"),
    [
        ({"CUDA_VISIBLE_DEVICES": "2"}, [2], False),
        ({"CUDA_VISIBLE_DEVICES": "GPU-a01"}, [1], False),
        ({"CUDA_VISIBLE_DEVICES": "MIG-1"}, [1], True),
        ({"CUDA_VISIBLE_DEVICES": "0", "NVML_SIM_FORBIDDEN_CARD": "0"}, [1], False),
    ],
)
def test_the_jobs_own_cards_are_read(measured, sim_gpu, env, expected, shared):
    summary = measured("sleep", "1", env=sim_gpu | steady(10).env() | {"NVML_SIM_GPUS": "3"} | env)
    assert {key: card["shared"] for key, card in cards(summary).items()} == {
        uuid(card): shared for card in expected
    }
    assert summary["gpu_stats"]["gpu_power_avg_watts"] == pytest.approx(
        10 + 10 * expected[0], rel=0.1
    )


def test_no_visible_card_is_no_gpu_and_nothing_lacking(measured, sim_gpu, tmp_path):
    energy = measured("true", env=sim_gpu | {"CUDA_VISIBLE_DEVICES": ""})["energy"]
    assert (energy["gpu"]["joules"], energy["gpu"]["method"]) == (None, "unavailable")
    assert "gpu" not in energy["total"]["missing"]
    assert not list((tmp_path / "run" / "energy").glob("gpu*"))


@pytest.mark.parametrize(("order", "warned"), [("FASTEST_FIRST", True), ("PCI_BUS_ID", False)])
def test_an_index_among_mixed_cards_is_doubted(measured, sim_gpu, order, warned):
    env = {"NVML_SIM_GPUS": "2", "NVML_SIM_MIXED": "1", "CUDA_VISIBLE_DEVICES": "0"}
    summary = measured("true", env=sim_gpu | env | {"CUDA_DEVICE_ORDER": order})
    assert any("mixes GPU models" in warning for warning in summary["warnings"]) == warned


@pytest.mark.parametrize(
    "fault", [{"NO_COUNTER": "1"}, {"COUNTER_SCALE": "0"}, {"CALL_US": "600000000"}]
)
def test_without_a_working_counter_power_is_integrated(measured, sim_gpu, fault):
    env = sim_gpu | steady(150).env() | {f"NVML_SIM_{key}": value for key, value in fault.items()}
    summary = measured("sleep", "1", env=env)
    gpu = summary["energy"]["gpu"]
    assert (gpu["method"], gpu["coverage"]) == ("integrated", 1)
    assert gpu["joules"] == pytest.approx(150 * summary["duration_s"], rel=1e-3)
    assert "counter" in gpu["reason"]


def test_integrated_power_follows_a_changing_load(measured, sim_gpu, tmp_path):
    gpu = measured("sleep", "4.5", env=sim_gpu | {"NVML_SIM_NO_COUNTER": "1"})["energy"]["gpu"]
    assert gpu["joules"] == pytest.approx(Wave().between_j(*window_s(tmp_path / "run")), rel=0.08)


def test_with_neither_counter_nor_power_there_is_no_figure(measured, sim_gpu):
    env = sim_gpu | {"NVML_SIM_NO_COUNTER": "1", "NVML_SIM_NO_POWER": "1"}
    energy = measured("sleep", "0.3", env=env)["energy"]
    assert energy["gpu"]["joules"] is None
    assert "gpu" in energy["total"]["missing"]


def test_a_counter_that_disagrees_with_power_is_flagged(measured, sim_gpu):
    env = sim_gpu | steady(100).env() | {"NVML_SIM_COUNTER_SCALE": str(190 / 330)}
    # Long enough for the comparison's fewest power readings, which can be 0.9 s apart.
    summary = measured("sleep", "6.6", env=env)
    card = cards(summary)[uuid(0)]
    assert card["energy"]["joules"] == pytest.approx(2 * 190, rel=0.06)
    assert card["integrated"]["joules"] == pytest.approx(2 * 330, rel=0.06)
    assert "disagree. The counter is used" in summary["warnings"][0]


def test_a_run_shorter_than_a_tick_gets_a_share_and_never_zero(measured, sim_gpu):
    summary = measured(
        "sleep", "0.02", env=sim_gpu | steady(200).env() | {"NVML_SIM_TICK_MS": "250"}
    )
    gpu = summary["energy"]["gpu"]
    assert gpu["method"] == "apportioned"
    assert gpu["joules"] == pytest.approx(200 * summary["duration_s"], rel=0.35)


def test_one_card_lost_mid_run(measured, sim_gpu, tmp_path):
    lost_s = time.monotonic() + 5
    env = {"NVML_SIM_GPUS": "2", "NVML_SIM_LOST_CARD": "1", "NVML_SIM_LOST_AT": str(lost_s)}
    summary = measured("sleep", "8", env=sim_gpu | env)
    start_s, end_s = window_s(tmp_path / "run")
    kept, lost = (cards(summary)[uuid(card)]["energy"] for card in (0, 1))
    assert kept["joules"] == pytest.approx(Wave().between_j(start_s, end_s), abs=TICK_J)
    assert lost["joules"] == pytest.approx(Wave().between_j(start_s, lost_s, 1), abs=3 * TICK_J)
    assert lost["coverage"] == pytest.approx((lost_s - start_s) / (end_s - start_s), abs=0.04)
    assert summary["energy"]["gpu"]["coverage"] == pytest.approx((1 + lost["coverage"]) / 2)
    assert uuid(1) in summary["warnings"][0]
    assert (tmp_path / "run/energy/gpu_power.csv").read_text().endswith(",N/A\n")


def test_a_driver_that_crashes_does_not_stop_the_job(measured, sim_gpu, tmp_path):
    env = sim_gpu | {"NVML_SIM_CRASH_AT": str(time.monotonic() + 2)}
    summary = measured("sh", "-c", "sleep 3; echo finished", env=env)
    assert (tmp_path / "run" / "output.log").read_text() == "finished\n"
    assert (summary["energy"]["gpu"]["coverage"] or 0) < 1
    assert "sampler ended early" in summary["warnings"][0]


def test_statistics_and_the_energy_folder(measured, sim_gpu, tmp_path):
    summary = measured("sleep", "4", env=sim_gpu | {"NVML_SIM_GPUS": "2", "NVML_SIM_REASONS": "4"})
    stats = summary["gpu_stats"]
    assert stats["gpu_power_avg_watts"] == pytest.approx(510, rel=0.05)
    assert (stats["gpu_power_min_watts"], stats["gpu_power_max_watts"]) == pytest.approx(
        (210, 810), abs=1
    )
    assert (stats["gpu_temp_max_celsius"], stats["gpu_util_max_percent"]) == (70, 100)
    assert 50 < stats["gpu_temp_avg_celsius"] < 70
    assert 0 < stats["gpu_util_avg_percent"] < 100
    assert stats["gpu_memory_used_max_bytes"] == 40 * 2**30
    assert (stats["gpu_throttled_percent"], stats["gpu_throttle_reasons"]) == (100, ["power cap"])

    def table(name):
        return list(csv.reader((tmp_path / "run" / "energy" / name).read_text().splitlines()))

    header, *rows = table("gpu_power.csv")
    assert header == ["timestamp", "power_draw_w"]
    assert [int(row[0]) - int(rows[0][0]) for row in rows] == [0, 1, 2, 3]
    assert abs(int(rows[0][0]) - time.time()) < 120
    added_j = sum(float(row[1]) for row in rows)
    assert added_j == pytest.approx(summary["energy"]["gpu"]["joules"], rel=0.05)
    assert table("gpu_temperature.csv")[0] == ["timestamp", "gpu_temp_c", "memory_temp_c"]
    assert table("gpu_temperature.csv")[1][2] == "55"
    assert table("gpu_utilization.csv")[0] == [
        "timestamp",
        "gpu_util_percent",
        "memory_util_percent",
    ]
