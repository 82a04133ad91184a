"""Every architecture of Transformers that reads text or images, made tiny, agrees with eager."""

import inspect
import warnings

import pytest
import torch
import transformers as hf
from support import assert_near
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import flashmod.transformers

pytestmark = pytest.mark.slow

SMALL = {
    "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size decoder_vocab_size": 128,
    "hidden_size d_model n_embd embed_dim dim emb_dim embedding_size word_embed_proj_dim": 64,
    "encoder_hidden_size out_hidden_size cross_attention_hidden_size projection_dim": 64,
    "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim ffn_hidden_size": 32,
    "moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp hidden_dim": 32,
    "dense_intermediate_size expert_ffn_hidden_size shared_intermediate_size": 32,
    "num_hidden_layers n_layer n_layers num_layers depth encoder_layers decoder_layers": 4,
    "num_decoder_layers num_encoder_layers": 4,
    "num_attention_heads n_head n_heads num_heads encoder_attention_heads num_key_value_heads": 4,
    "decoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok moe_k moe_topk num_kv_shared_layers o_groups index_n_heads": 2,
    "n_group topk_group": 1,
    "head_dim d_kv global_head_dim v_head_dim kv_lora_rank q_lora_rank o_lora_rank": 16,
    "qk_rope_head_dim qk_nope_head_dim hidden_size_per_layer_input rotary_dim": 8,
    "sliding_window attention_chunk_size index_topk": 6,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.2,
}
SIZES = {name: size for names, size in SMALL.items() for name in names.split()}
MOST_PARAMETERS = 20_000_000
# Its recurrent layers read padded rows, where eager attention averages and SDPA gives zeros.
REFERENCES = {"recurrent_gemma": "sdpa"}


def shrunk(default):
    """The keywords of a tiny configuration. Whatever follows from them is left to follow."""
    keywords = {}
    for name in inspect.signature(type(default)).parameters:
        value = vars(default).get(name)
        if isinstance(value, hf.PreTrainedConfig):
            keywords[name] = shrunk(value) | {"model_type": value.model_type}
        elif name in SIZES and type(value) is type(SIZES[name]) and value > 0:
            keywords[name] = SIZES[name]
        elif name.endswith(("token_id", "token_index")) and type(value) is int and value > 39:
            keywords[name] = 3 + len(keywords) % 37
    return keywords


def build(model_type, implementation):
    kind = hf.CONFIG_MAPPING[model_type]
    torch.manual_seed(0)
    config = kind(**shrunk(kind()))
    return hf.AutoModel.from_config(config, attn_implementation=implementation).float().eval()


def batches(model):
    """Yields a model's inputs, and which of its output's rows mean anything."""
    names = inspect.signature(model.forward).parameters
    if "input_ids" in names:
        ids, keep = torch.randint(40, 128, (2, 16)), torch.arange(16) < torch.tensor([[16], [11]])
        decoder = {"decoder_input_ids": ids.flip(1)} if "decoder_input_ids" in names else {}
        yield {"input_ids": ids[:1], **{name: x[:1] for name, x in decoder.items()}}, None
        for mask in keep, keep.flip(1):
            yield {"input_ids": ids, "attention_mask": mask.long(), **decoder}, mask
    else:
        yield {"pixel_values": torch.randn(2, 3, 32, 32)}, None


def output(model, batch, keep):
    torch.manual_seed(0)
    out = model(**batch)[0]
    if isinstance(out, tuple):  # a backbone's feature maps
        out = out[-1]
    return out if keep is None else out[keep]


@pytest.mark.parametrize("model_type", MODEL_MAPPING_NAMES)
@torch.no_grad()
def test_agrees_with_eager(model_type):
    try:
        with torch.device("meta"):
            count = sum(each.numel() for each in build(model_type, "eager").parameters())
        assert count < MOST_PARAMETERS, "it stays large"
        eager = build(model_type, REFERENCES.get(model_type, "eager"))
        cases = [(*each, output(eager, *each)) for each in batches(eager)]
    except Exception as error:  # noqa: BLE001
        pytest.skip(f"the tiny model fails with eager attention too: {type(error).__name__}")
    with warnings.catch_warnings(record=True) as heard, flashmod.record_kernels() as kernels:
        warnings.simplefilter("always")
        ours = build(model_type, "flashmod")
        for batch, keep, expected in cases:
            assert_near(output(ours, batch, keep).nan_to_num(), expected.nan_to_num(), 2e-3)
    said = [str(each.message) for each in heard]
    assert not [each for each in said if "does not know" in each or "out of range" in each]
    if not kernels:
        pytest.skip("it agrees, but makes no call to the attention interface")
