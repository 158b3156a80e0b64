"""What `TokenMonitor` adds to each token, beside the time of a GPT-2 token."""

import os
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.harness.lab import Lab, require
from benchmarks.harness.table import Row, Target, seconds

USES_PEERS = False
REPEATS = 3
TURNS = 500
SHORT_TURNS = 10
TOKENS = 100
LIMIT_S = 20e-6
GPT2 = "openai-community/gpt2"


def run(lab: Lab) -> Iterator[Row]:
    results = [lab.call(session, TURNS, TOKENS) for _ in range(REPEATS)]
    loop_s, turns_s, all_s = (median(column) for column in zip(*results, strict=True))
    hub = os.environ.get("HF_HUB_CACHE", str(Path.home() / ".cache/huggingface/hub"))
    gpt2 = lab.call(gpt2_token, env={"HF_HUB_CACHE": hub, "HF_HUB_OFFLINE": "1"})
    model_s, streamer_s, text_s = gpt2 or (None, None, None)

    def row(what: str, ours_s: float) -> Row:
        peer = f"a GPT-2 token {seconds(model_s)}" if model_s else "GPT-2 is not installed"
        target = Target(f"< {seconds(LIMIT_S)}", ours_s < LIMIT_S)
        return Row(what, seconds(ours_s), peer, model_s and model_s / ours_s, target)

    yield row("A token, between two of them", loop_s)
    yield row("A token, with its span and its turn's files", turns_s)
    yield row("A token, with the final summary and energy too", all_s)
    if streamer_s:
        yield row("A token of generate(), between two of them", streamer_s)
        yield Row("Decoding that token's text, after the reply", seconds(text_s))
    short_s = median(lab.call(session, SHORT_TURNS, TOKENS)[1] for _ in range(REPEATS))
    yield row(f"A token, with span and files, in the first {SHORT_TURNS} turns", short_s)


def session(turns: int, tokens: int) -> list[float]:
    """CPU time of all threads for each token, so the writing of spans is included."""
    import wattlab
    from wattlab.recording import sink

    loop_s = 0.0
    with wattlab.measure("run") as recording:
        monitor = wattlab.TokenMonitor("tokens")
        started_s = time.process_time()
        for _ in range(turns):
            with monitor.interaction("prompt", prompt_tokens=5) as turn:
                began_s = time.process_time()
                for token_id in range(tokens):
                    turn.token(token_id, " word")
                loop_s += time.process_time() - began_s
        sink.current.flush()
        turns_s = time.process_time() - started_s
    started_s = time.process_time()
    monitor.close()
    all_s = turns_s + time.process_time() - started_s
    count, saved = turns * tokens, wattlab.load_tokens("tokens").summary
    require(recording.summary.spans["token"].count == count, "tokens are missing from the spans")
    require(saved.total_tokens == count, "tokens are missing from tokens.json")
    require(saved.energy and saved.energy.per_token.joules, "the tokens have no energy")
    return [total_s / count for total_s in (loop_s, turns_s, all_s)]


def gpt2_token() -> list[float] | None:
    """The time of a token on one thread, of handing it over, and of decoding its text."""
    import wattlab

    try:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(GPT2)
        model = AutoModelForCausalLM.from_pretrained(GPT2)
    except (ImportError, OSError):
        return None
    torch.set_num_threads(1)
    inputs = tokenizer("The capital of France is", return_tensors="pt")
    monitor = wattlab.TokenMonitor()
    streamer, calls_s = monitor.streamer(tokenizer), []
    put = streamer.put

    def timed_put(value: object) -> None:
        began_s = time.perf_counter()
        put(value)
        calls_s.append((began_s, time.perf_counter()))

    streamer.put = timed_put
    model.generate(**inputs, max_new_tokens=20, streamer=streamer)
    steps = list(pairwise(calls_s[1:]))
    return [
        median(after[0] - before[1] for before, after in steps),
        median(after[1] - after[0] for _, after in steps),
        monitor.interactions[0].decode_time_ms / 1e3 / monitor.summary.total_tokens,
    ]
