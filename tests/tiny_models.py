"""The real model classes at tiny sizes, with random weights and a byte-level tokenizer. Nothing is downloaded."""

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from reflect_r1.demo.model import QWEN_PICTURE_SIZES, QWEN_SPECIAL_TOKENS, qwen_settings, save_random_qwen
from reflect_r1.protocol.loading import BUILTIN

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}
QWEN_VISION = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "initializer_range": 0.1}
ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def byte_tokenizer(special, **roles):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train([str(BUILTIN / "prompts" / "paper.yaml")], trainer)
    tokenizer.add_special_tokens(special)
    return tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|endoftext|>", **roles)


def save_qwen(folder):
    save_random_qwen(folder, byte_tokenizer(QWEN_SPECIAL_TOKENS, eos_token="<|im_end|>"), TEXT, QWEN_VISION)


def save_qwen3(folder):
    tokenizer = byte_tokenizer(QWEN_SPECIAL_TOKENS, eos_token="<|im_end|>")
    vision = {**QWEN_VISION, "deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    config = tf.Qwen3VLConfig(**qwen_settings(tokenizer, {**TEXT, "head_dim": 16}, vision), tie_word_embeddings=True)
    torch.manual_seed(0)
    tf.Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
    images = tf.Qwen2VLImageProcessor(size=QWEN_PICTURE_SIZES, patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    tf.Qwen3VLProcessor(images, tokenizer, tf.Qwen3VLVideoProcessor()).save_pretrained(folder)


def save_smolvlm(folder):
    special = ["<|endoftext|>", "<|im_start|>", "<global-img>", "<fake_token_around_image>", "<image>"]
    tokenizer = byte_tokenizer([*special, "<end_of_utterance>"], eos_token="<end_of_utterance>")
    config = tf.SmolVLMConfig(
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **TEXT},
        vision_config={"image_size": 32, "patch_size": 8, **ENCODER},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    tf.SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    images = tf.SmolVLMImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 32})
    tf.SmolVLMProcessor(images, tokenizer, tf.SmolVLMVideoProcessor(), image_seq_len=4).save_pretrained(folder)


def save_siglip(folder, seed=0):
    tokenizer = byte_tokenizer(["<|endoftext|>"])
    text = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": None, **ENCODER}
    config = tf.SiglipConfig(text_config=text, vision_config={"image_size": 32, "patch_size": 16, **ENCODER})
    torch.manual_seed(seed)
    tf.SiglipModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tf.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
