"""Odd uses of spans, interruptions and damaged records: no wrong figure, and nothing lost."""

import asyncio
import json
import random
import shutil
import signal
import sys
import threading
import time

import pytest
from support.processes import WATTLAB

import wattlab


def test_a_reused_span_starts_from_its_own_counts(tmp_path):
    step = wattlab.span("step", samples=1)
    with wattlab.measure(tmp_path / "run") as run:
        for _ in range(10):
            with step:
                step.add(tokens=5)
    assert run.summary.spans["step"].counts == {"samples": 10, "tokens": 50}


def test_one_span_object_serves_threads_tasks_and_recursion(tmp_path):
    threaded, tasked, nested = map(wattlab.span, ("thread", "task", "nested"))
    inside = threading.Barrier(2)

    def work(delay_s):
        time.sleep(delay_s)
        with threaded:
            inside.wait()
            threaded.add(n=1)

    async def task(delay_s):
        await asyncio.sleep(delay_s)
        with tasked:
            await asyncio.sleep(0.1)
            tasked.add(n=1)

    async def tasks():
        await asyncio.gather(task(0), task(0.05))

    with wattlab.measure(tmp_path / "run") as run:
        other = threading.Thread(target=work, args=(0.2,))
        other.start()
        work(0)
        other.join()
        asyncio.run(tasks())
        with nested:
            time.sleep(0.1)
            with nested:
                nested.add(n=2)
        with wattlab.span("after"):
            pass
    spans = run.summary.spans
    assert spans.pop("after").parents == ()
    for name, span in spans.items():
        assert (span.count, span.counts) == (2, {"n": 2}), name
        assert span.duration_s > 0.099
    assert spans["task"].summed_duration_s > 0.199


def test_a_decorated_async_generator_is_timed_while_it_runs(tmp_path):
    @wattlab.span("stream")
    async def stream():
        await asyncio.sleep(0.05)
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"

    async def consume():
        items = stream()
        got = [await anext(items), await items.asend(2), await items.athrow(KeyError())]
        return got + [item async for item in items]

    with wattlab.measure(tmp_path / "run") as run:
        assert asyncio.run(consume()) == [1, 2, "caught"]
    assert run.summary.spans["stream"].duration_s > 0.049


def test_a_count_that_is_no_usable_number_costs_only_itself(tmp_path, wattlab_show):
    class Broken:
        def __float__(self):
            raise KeyError

    odd = {"broken": Broken(), "vast": 10**5000, "overflows": 1e308}
    with wattlab.measure(tmp_path / "run") as run:
        for _ in range(2):
            with wattlab.span("step", samples=1, **odd):
                pass
    assert run.summary.spans["step"].counts == {"samples": 2} | dict.fromkeys(odd)
    assert "2 samples" in wattlab_show()


@pytest.fixture
def wattlab_show(wattlab):
    return lambda: wattlab("show", "run").stdout


def test_a_span_that_a_signal_cut_off_is_named(script, show):
    source = """
        import os
        with wattlab.span("train"):
            with wattlab.span("step"): pass
            time.sleep(1)
            os.kill(os.getpid(), 15)
    """
    script(source, before=(WATTLAB, "run", "-o", "run", sys.executable), code=143)
    assert any("had not ended" in w and "'train'" in w for w in show()["warnings"])


@pytest.mark.parametrize(
    ("command", "signum"),
    [
        ((WATTLAB, "run", "-o", "run", "--baseline", 60, "true"), signal.SIGINT),
        ((WATTLAB, "run", "-o", "run", "--baseline", 60, "true"), signal.SIGKILL),
        (
            (sys.executable, "-c", "import wattlab; wattlab.measure('run', baseline_s=60).start()"),
            signal.SIGINT,
        ),
    ],
)
def test_a_run_stopped_in_its_baseline_has_no_energy(
    start, show, sim_gpu, tmp_path, command, signum
):
    process = start(
        *command, env=sim_gpu, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while not (tmp_path / "run" / "run.json").exists():
        assert process.poll() is None
        time.sleep(0.02)
    time.sleep(0.3)
    process.send_signal(signum)
    process.wait(30)
    summary = show()
    assert (summary["status"], summary["baseline"]) == ("interrupted", None)
    assert summary["energy"]["total"]["joules"] is None
    assert any("never started" in w for w in summary["warnings"]) == (signum == signal.SIGINT)


def test_stale_bytes_after_the_readings_are_passed_over(measured, sim_gpu, tmp_path):
    saved = measured("sleep", 0.6, env=sim_gpu)
    (host,) = (tmp_path / "run").glob("hosts/*/host.json")
    host.write_text(json.dumps(json.loads(host.read_text()) | {"ending": None}))
    (tmp_path / "run" / "summary.json").unlink()
    before = wattlab.load(tmp_path / "run")
    for path in host.parent.glob("readings/*"):
        path.write_bytes(path.read_bytes() + random.Random(0).randbytes(20_000))
    assert wattlab.load(tmp_path / "run") == before
    assert before.duration_s >= saved["duration_s"]


def test_rebuilding_keeps_a_summary_that_has_outlived_its_readings(measured, sim_gpu, tmp_path):
    saved = measured("sleep", 0.6, env=sim_gpu)
    shutil.rmtree(next((tmp_path / "run").glob("hosts/*/readings")))
    with pytest.raises(wattlab.WattlabError, match="so it is kept"):
        wattlab.load(tmp_path / "run", rebuild=True)
    assert wattlab.load(tmp_path / "run").energy.gpu.joules == saved["energy"]["gpu"]["joules"]


def test_generators_that_end_out_of_order_leave_no_parent_behind(tmp_path):
    def items():
        yield 1

    first, second = wattlab.span("first")(items), wattlab.span("second")(items)
    with wattlab.measure(tmp_path / "run") as run, wattlab.span("epoch"):
        list(zip(first(), second(), strict=True))
        with wattlab.span("later"):
            pass
    assert run.summary.spans["later"].parents == ("epoch",)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a fork afterwards")
def test_a_forked_child_may_be_the_first_to_use_a_span(script, show):
    source = """
        import os
        if not os.fork():
            with wattlab.span("child"): pass
            os._exit(0)
        os.wait()
    """
    script(source, before=(WATTLAB, "run", "-o", "run", sys.executable))
    assert show()["spans"]["child"]["count"] == 1


def test_a_block_that_outlives_the_recording_it_joined_says_so(tmp_path):
    with wattlab.measure(tmp_path / "run"):
        late = wattlab.measure().start()
    assert any("before this block did" in warning for warning in late.stop().warnings)


def test_a_signal_that_another_thread_takes_still_stops_the_run(script):
    """As can happen to any signal that wakes a suspended process."""
    done = script("""
        import os, signal, threading

        def take_signal():
            while not os.path.exists("up"):
                time.sleep(0.05)
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        threading.Thread(target=take_signal).start()
        print(wattlab.run_command(["sh", "-c", "touch up; sleep 60"], "run", quiet=True).status)
    """)
    assert done.stdout == "interrupted\n"
