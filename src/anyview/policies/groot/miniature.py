"""GR00T N1.7's own classes at a size that trains on a CPU, with random weights and a tokenizer of bytes."""

import tempfile

import transformers
from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config
from tokenizers import Tokenizer, models, pre_tokenizers

from anyview.policies.groot.configuration_groot import AnyviewGrootConfig

_SPECIAL = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>", "<|endoftext|>"]
_VOCABULARY = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}{% endfor %}"
)
_WIDTH = 48
_PATCH = 16


def miniature_model(config: AnyviewGrootConfig) -> GR00TN17:
    shape = {"hidden_size": _WIDTH, "intermediate_size": 2 * _WIDTH}
    rope = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [4, 4, 4], "mrope_interleaved": True}
    text = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": _WIDTH // 2}
    vision = {"depth": 1, "num_heads": 2, "out_hidden_size": _WIDTH, "num_position_embeddings": 256}
    backbone = transformers.Qwen3VLConfig(
        text_config={**shape, **text, "vocab_size": len(_VOCABULARY), "rope_parameters": rope},
        vision_config={**shape, **vision, "patch_size": _PATCH, "deepstack_visual_indexes": []},
        image_token_id=0,
        video_token_id=1,
        vision_start_token_id=2,
        vision_end_token_id=3,
    )
    dit = {"num_layers": 8, "num_attention_heads": 4, "attention_head_dim": _WIDTH // 4, "output_dim": _WIDTH}
    with tempfile.TemporaryDirectory() as folder:  # LeRobot reads a backbone's shape only from a folder.
        backbone.save_pretrained(f"{folder}/Qwen/Qwen3-VL")
        whole = GR00TN17Config(
            model_name=f"{folder}/Qwen/Qwen3-VL",
            dtype="float32",
            select_layer=1,
            backbone_embedding_dim=_WIDTH,
            hidden_size=_WIDTH,
            input_embedding_dim=_WIDTH,
            diffusion_model_cfg={**GR00TN17Config().diffusion_model_cfg, **dit, "dropout": 0.0},
            vl_self_attention_cfg=None,
            state_dropout_prob=0.0,
            action_horizon=len(config.action_delta_indices),
            **{name: getattr(config, name) for name in ("max_state_dim", "max_action_dim", "tune_llm", "tune_visual")},
        )
        return GR00TN17(whole, {"trust_remote_code": False}, load_backbone_weights=False)


def miniature_processor() -> transformers.Qwen3VLProcessor:
    letters = Tokenizer(models.BPE({token: i for i, token in enumerate(_VOCABULARY)}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, pad_token=_SPECIAL[-1], extra_special_tokens=_SPECIAL[:-1], padding_side="left"
    )
    images = transformers.Qwen2VLImageProcessor(patch_size=_PATCH, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    return transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor(), _TEMPLATE)
