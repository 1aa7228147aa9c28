"""Each host at a size that trains in a second, with nothing downloaded."""

import lerobot.policies.pi05.modeling_pi05 as pi05
import lerobot.processor.tokenizer_processor
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

_IMAGE_TOKENS = {"image_token": "<image>", "fake_image_token": "<fake>", "global_image_token": "<global>"}
_WORDS = ["<pad>", "<unk>", *_IMAGE_TOKENS.values(), "Lift", "the", "red", "cube", "blue"]
_VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(_WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=_IMAGE_TOKENS
    )


def save_smolvlm(folder):
    text = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
    config = transformers.SmolVLMConfig(
        vision_config={**_VISION, "image_size": 64, "patch_size": 8},
        text_config={**text, "model_type": "llama", "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8},
        scale_factor=2,
        image_token_id=2,
        pad_token_id=0,
    )
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    processors = transformers.SmolVLMImageProcessor(), tokenizer(), transformers.SmolVLMVideoProcessor()
    transformers.SmolVLMProcessor(*processors).save_pretrained(folder)
    return folder


def shrink_pi05(patch):
    """LeRobot has no setting for a smaller π0.5, and its tokenizer is gated."""
    paligemma, gemma = pi05.PaliGemmaForConditionalGenerationWithPiGemma, pi05.PiGemmaForCausalLM
    load_tokenizer = transformers.AutoTokenizer.from_pretrained

    def small_paligemma(config):
        config.text_config.vocab_size = 32
        config.vision_config.update({**_VISION, "projection_dim": 32})
        return paligemma(config=config)

    def small_gemma(config):
        config.vocab_size = 32
        return gemma(config=config)

    class Tokenizers:
        @staticmethod
        def from_pretrained(name, **_):
            return tokenizer() if "paligemma" in name else load_tokenizer(name)

    patch.setattr(pi05, "get_gemma_config", lambda _: pi05.GemmaConfig(32, 2, 32, 8, 1, 4))
    patch.setattr(pi05, "PaliGemmaForConditionalGenerationWithPiGemma", small_paligemma)
    patch.setattr(pi05, "PiGemmaForCausalLM", small_gemma)
    patch.setattr(lerobot.processor.tokenizer_processor, "AutoTokenizer", Tokenizers)


def stock_fields(policy, smolvlm):
    """Fields that stock LeRobot's configuration has too."""
    chunk = {"chunk_size": 16, "n_action_steps": 16}
    layers = {"n_heads": 2, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
    return {
        "act": {**chunk, **layers, "dim_model": 16, "dim_feedforward": 16, "pretrained_backbone_weights": None},
        "diffusion": {
            "horizon": 16,
            "n_action_steps": 15,
            "n_obs_steps": 2,
            "down_dims": (8, 16),
            "num_inference_steps": 2,
            "pretrained_backbone_weights": None,
        },
        "smolvla": {
            **chunk,
            "vlm_model_name": str(smolvlm),
            "load_vlm_weights": True,
            "num_vlm_layers": 2,
            "num_steps": 2,
            "resize_imgs_with_padding": (64, 64),
        },
        "pi05": {**chunk, "image_resolution": (56, 56), "num_inference_steps": 2, "tokenizer_max_length": 8},
    }[policy]
