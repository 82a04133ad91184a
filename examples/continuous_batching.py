"""Times Transformers' generate_batch with flashmod, and with its own paged SDPA.

The model has the shape of Llama 3.2 1B and random weights. With --model NAME, a pretrained one is
compared with eager attention instead.
"""

import argparse
import inspect
import time
from typing import Any

import torch
import transformers as hf

import flashmod.transformers  # noqa: F401

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model")
parser.add_argument("--device", default="cuda")
parser.add_argument("--only", nargs="+", default=["flashmod", "sdpa"])
parser.add_argument("--prompts", type=int, default=16)
parser.add_argument("--lengths", type=int, nargs=2, default=[100, 8000], metavar=("LEAST", "MOST"))
parser.add_argument("--new-tokens", type=int, default=64)
parser.add_argument("--layers", type=int, default=16)
given = parser.parse_args()
greedy = hf.GenerationConfig(
    max_new_tokens=given.new_tokens, do_sample=False, eos_token_id=-1, pad_token_id=0
)
# Newer releases must be told to keep SDPA, and older ones must be asked for it by another name.
SWITCHES = "auto_switch_to_flash" in inspect.signature(hf.ContinuousBatchingConfig).parameters


def generate(model: Any, prompts: list[list[int]]) -> list[list[int]]:
    options = {"auto_switch_to_flash": False} if SWITCHES else {}
    config = hf.ContinuousBatchingConfig(
        num_blocks=sum(len(each) + given.new_tokens for each in prompts) // 128 + 64,
        max_batch_tokens=4096,
        **options,
    )
    results = model.generate_batch(
        prompts, greedy, config, progress_bar=False, persistent_manager=True
    )
    found = {tuple(each.prompt_ids): each.generated_tokens for each in results.values()}
    return [found[tuple(each)] for each in prompts]


def compare() -> None:
    texts = ["The capital of France is", "def fibonacci(n):", "Once upon a time, in a land of"]
    prompts = hf.AutoTokenizer.from_pretrained(given.model)(texts)["input_ids"]
    model = hf.AutoModelForCausalLM.from_pretrained(
        given.model, attn_implementation="eager", dtype=torch.float32
    ).to(given.device)
    whole = [model.generate(torch.tensor([each], device=given.device), greedy) for each in prompts]
    model.set_attn_implementation("flashmod")
    for text, ours, eager in zip(texts, generate(model, prompts), whole, strict=True):
        print("same" if ours == eager[0, -len(ours) :].tolist() else "DIFFERENT", repr(text))


def time_with(name: str) -> None:
    torch.manual_seed(0)
    config = hf.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=given.layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=16384,
        tie_word_embeddings=True,
    )
    with torch.device(given.device):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.set_attn_implementation("paged|sdpa" if name == "sdpa" and not SWITCHES else name)
    lengths = torch.linspace(*given.lengths, given.prompts).int().tolist()
    for stage in "first run", "warm":  # with new prompts, so that no prefix is in the cache
        prompts = [torch.randint(config.vocab_size, (length,)).tolist() for length in lengths]
        start = time.perf_counter()
        tokens = sum(map(len, generate(model, prompts)))
        seconds = time.perf_counter() - start
        print(f"{name:9} {stage:9} {seconds:6.2f} s {tokens / seconds:8.0f} new tokens a second")
    model.destroy_cached_continuous_batching_manager()


if given.model:
    compare()
else:
    for implementation in given.only:
        time_with(implementation)
