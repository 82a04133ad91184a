"""Small random models agree with eager attention on padded batches."""

import copy
import inspect
import types

import pytest
import torch
import transformers as hf
from support import assert_near
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingAsyncIOs

import flashmod.transformers

SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
DECODER = SIZES | {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "eos_token_id": None,
}
DECODERS = {
    "llama": lambda: hf.LlamaConfig(**DECODER),
    "gemma2": lambda: hf.Gemma2Config(
        **DECODER, sliding_window=5, attn_logit_softcapping=2.0, query_pre_attn_scalar=16
    ),
    "gpt_oss": lambda: hf.GptOssConfig(
        **DECODER, sliding_window=5, num_local_experts=2, num_experts_per_tok=2
    ),
}
IS_OLDEST = hf.__version__.startswith("5.4.")
TOLERANCE = 2e-4  # f32 through two layers, with large weights


def twins(kind, config, device, **options):
    """The same weights under flashmod and under eager attention."""
    models = []
    for name in "flashmod", "eager":
        torch.manual_seed(0)
        model = kind.from_config(copy.deepcopy(config), attn_implementation=name, **options)
        assert model.config._attn_implementation == name
        models.append(model.to(device).eval())
    return models


def decoders(name, device):
    options = {"experts_implementation": "eager"} if name == "gpt_oss" else {}
    return twins(hf.AutoModelForCausalLM, DECODERS[name](), device, **options)


def prompts(device, side="left"):
    keep = torch.arange(14) < torch.tensor([[14], [9], [3]])
    keep = keep.flip(1) if side == "left" else keep
    ids = torch.randint(1, 99, keep.shape) * keep
    return {"input_ids": ids.to(device), "attention_mask": keep.long().to(device)}


def assert_agree(models, run):
    results = []
    for model in models:
        out = run(model)
        out.sin().mean().backward()
        results.append(
            (out, torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]))
        )
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, TOLERANCE)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", DECODERS)
def test_logits_and_gradients(name, side, device):
    models, batch = decoders(name, device), prompts(device, side)
    assert_agree(models, lambda model: model(**batch).logits[batch["attention_mask"] == 1])
    if name == "gpt_oss":
        ours, eager = (model.model.layers[0].self_attn.sinks.grad for model in models)
        assert_near(ours, eager, TOLERANCE)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", DECODERS)
def test_generate(name, cache, device):
    batch = prompts(device)
    ours, eager = (
        model.generate(
            **batch,
            max_new_tokens=8,
            do_sample=False,
            cache_implementation=cache,
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        for model in decoders(name, device)
    )
    assert torch.equal(ours.sequences, eager.sequences)
    assert_near(torch.stack(ours.logits), torch.stack(eager.logits), TOLERANCE)


def test_a_speech_encoder(device):
    config = hf.Wav2Vec2Config(
        **SIZES,
        num_attention_heads=2,
        conv_dim=(16, 16),
        conv_stride=(5, 4),
        conv_kernel=(10, 4),
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        initializer_range=0.2,
    )
    audio = torch.randn(3, 900, device=device)
    keep = (torch.arange(900) < torch.tensor([[900], [500], [130]])).long().to(device)
    with torch.backends.cudnn.flags(enabled=False):  # its convolutions would use TF32
        assert_agree(twins(hf.AutoModelForCTC, config, device), lambda m: m(audio, keep).logits)


def test_packed_documents_and_a_mask_of_ones_own():
    ids = torch.randint(1, 99, (1, 12))
    positions = torch.cat([torch.arange(5), torch.arange(7)])[None]
    bias = torch.randn(1, 1, 12, 12)
    for given in {"position_ids": positions}, {"attention_mask": bias}:
        assert_agree(
            decoders("llama", "cpu"), lambda m, g=given: m(ids, use_cache=False, **g).logits
        )


def test_a_compiled_model():
    (ours, eager), batch = decoders("gemma2", "cpu"), prompts("cpu", "right")
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    keep = batch["attention_mask"] == 1
    assert_agree([compiled, eager], lambda model: model(**batch, use_cache=False).logits[keep])


def test_no_dense_mask_is_made():
    model, masks = decoders("gemma2", "cpu")[0], []
    for layer in model.model.layers:
        layer.self_attn.register_forward_pre_hook(
            lambda _, args, keywords: masks.append(keywords["attention_mask"]), with_kwargs=True
        )
    model(**prompts("cpu"))
    assert [mask.tensor for mask in masks] == [None] * 2


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("with_starts", [True, False])
def test_flattened_documents_run_packed_and_apart(device, use_cache, with_starts, monkeypatch):
    (ours, eager), documents = decoders("gemma2", device), [[5, 6, 7, 8, 9, 3, 2, 4], [9], [4, 4]]
    collate = hf.DataCollatorWithFlattening(return_flash_attn_kwargs=with_starts)
    batch = hf.BatchEncoding(collate([{"input_ids": each} for each in documents])).to(device)
    counts, run = [], flashmod._launch.run
    monkeypatch.setattr(
        flashmod._launch,
        "run",
        lambda *args: counts.append(args[2][".sequence_count"]) or run(*args),
    )
    apart = [eager(torch.tensor([each], device=device)).logits for each in documents]
    assert_near(ours(**batch, use_cache=use_cache).logits, torch.cat(apart, 1), TOLERANCE)
    assert counts == [3, 3]


@pytest.mark.skipif("gemma4_text" not in hf.CONFIG_MAPPING, reason="this release has no Gemma 4")
def test_gemma4_slices_its_mask():
    config = hf.AutoConfig.for_model(
        "gemma4_text",
        **DECODER | {"num_hidden_layers": 4},
        global_head_dim=64,
        sliding_window=5,
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_kv_shared_layers=2,
        vocab_size_per_layer_input=99,
        hidden_size_per_layer_input=8,
    )
    batch, models = prompts("cpu"), twins(hf.AutoModelForCausalLM, config, "cpu")
    assert_agree(models, lambda model: model(**batch, logits_to_keep=3).logits)


def test_a_model_with_attention_of_its_own():
    config = hf.GPTNeoConfig(**SIZES, attention_types=[[["global"], 2]])
    with pytest.warns(UserWarning, match="GPTNeo.* keeps eager attention"):
        model = hf.AutoModel.from_config(config, attn_implementation="flashmod")
    assert model.config._attn_implementation == "eager"


def generate_batch(model, prompts, **options):
    config = hf.GenerationConfig(max_new_tokens=6, do_sample=False, eos_token_id=-1, pad_token_id=0)
    names = inspect.signature(hf.ContinuousBatchingConfig).parameters
    page_size = {"page_size" if "page_size" in names else "block_size": 4}
    # Transformers' eager experts wait for the device, which no CUDA graph can.
    graphs = False if hasattr(model.config, "num_local_experts") else None
    sizes = hf.ContinuousBatchingConfig(
        num_blocks=64, max_batch_tokens=12, use_cuda_graph=graphs, **page_size
    )
    results = model.generate_batch(prompts, config, sizes, progress_bar=False, **options)
    found = {tuple(each.prompt_ids): each.generated_tokens for each in results.values()}
    return [found[tuple(each)] for each in prompts]


def assert_batches_agree(name, device, **options):
    ours, eager = decoders(name, device)
    prompts = [torch.randint(1, 99, (length,)).tolist() for length in (14, 3, 9)]
    expected = [
        eager.generate(torch.tensor([each], device=device), max_new_tokens=6, do_sample=False)
        for each in prompts
    ]
    with flashmod.record_kernels() as kernels:
        found = generate_batch(ours, prompts, **options)
    assert found == [each[0, -6:].tolist() for each in expected]
    assert kernels


@pytest.mark.parametrize("name", DECODERS)
def test_continuous_batching(name, device):
    if name == "gpt_oss" and IS_OLDEST:
        pytest.skip("in this release, its own paged eager attention disagrees with generate")
    assert_batches_agree(name, device)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("clearer", "warmup"), [("reset", True), ("__init__", False)])
def test_continuous_batching_on_a_busy_gpu(device, monkeypatch, clearer, warmup):
    """Where other processes share the GPU, kernels wait for their turn, and copies do not."""
    clear = getattr(ContinuousBatchingAsyncIOs, clearer)

    def clear_late(self, *args, **keywords):
        torch.cuda._sleep(500_000_000)
        clear(self, *args, **keywords)
        self.compute_stream.wait_stream(torch.cuda.current_stream())

    monkeypatch.setattr(ContinuousBatchingAsyncIOs, clearer, clear_late)
    assert_batches_agree("llama", device, warmup=warmup)


def test_a_vision_tower_makes_one_call_for_each_layer():
    sizes = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 32}
    config = hf.Qwen2_5_VLConfig(
        vision_config=sizes
        | {"num_heads": 2, "patch_size": 2, "window_size": 8, "fullatt_block_indexes": [1]}
    ).vision_config
    tower = hf.models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel
    models = twins(types.SimpleNamespace(from_config=tower._from_config), config, "cpu")
    grids, pixels = torch.tensor([[1, 8, 6], [1, 4, 4]]), torch.randn(64, 24)
    with flashmod.record_kernels() as kernels:
        assert_agree(models, lambda model: model(pixels, grids).pooler_output)
    assert [each.is_backward for each in kernels] == [False, False, True, True]
