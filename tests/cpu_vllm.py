"""A stand-in for `vllm.LLM`, whose kernels need a GPU.

Real: vLLM's checks of its arguments, its processing of prompts and pictures, its ids for them, and its positions.
Made up: the model runs in transformers, on what that processing gives; sleep and the caches are imitated.
"""

import os
from inspect import signature
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
from safetensors.torch import save_file
from transformers import AutoImageProcessor, AutoModelForImageTextToText
from vllm import LLM, CompletionOutput, RequestOutput
from vllm.config import DeviceConfig, StructuredOutputsConfig, VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.logprobs import Logprob
from vllm.model_executor.models.qwen2_5_vl import Qwen2_5_VLForConditionalGeneration
from vllm.model_executor.models.qwen3_vl import Qwen3VLForConditionalGeneration
from vllm.v1.engine.input_processor import InputProcessor

_WITH_OWN_POSITIONS = {"qwen2_5_vl": Qwen2_5_VLForConditionalGeneration, "qwen3_vl": Qwen3VLForConditionalGeneration}


class CpuLLM:
    def __init__(self, model, **options):
        assert os.environ["VLLM_NO_USAGE_STATS"] == "1"
        self.options, self.calls, self.requests = options, [], []
        EngineArgs(model=model, **options)
        self.config = EngineArgs(model, max_model_len=options["max_model_len"], dtype="bfloat16").create_model_config()
        grammars = StructuredOutputsConfig(**options.get("structured_outputs_config", {}))
        self.inputs = InputProcessor(
            VllmConfig(model_config=self.config, device_config=DeviceConfig("cpu"), structured_outputs_config=grammars)
        )
        self.model = AutoModelForImageTextToText.from_pretrained(model)
        self.image_processor = AutoImageProcessor.from_pretrained(model)
        self.asleep, self.caches_stale, self.pictures = set(), set(), {}
        runner = SimpleNamespace(reload_weights=self.reload_weights)
        self.llm_engine = SimpleNamespace(
            model_config=self.config,
            input_processor=self.inputs,
            reset_encoder_cache=lambda: self.caches_stale.discard("encoder"),
            model_executor=SimpleNamespace(driver_worker=SimpleNamespace(model_runner=runner)),
        )

    def reload_weights(self, weights_iterator, is_checkpoint_format):
        assert is_checkpoint_format and "weights" not in self.asleep
        self.calls.append("sync")
        with TemporaryDirectory() as folder:
            self.model.config.save_pretrained(folder)
            save_file({name: it.clone() for name, it in weights_iterator}, f"{folder}/model.safetensors")
            self.model, report = type(self.model).from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"]
        self.caches_stale = {"prefix", "encoder"}

    def reset_prefix_cache(self):
        self.caches_stale.discard("prefix")

    def sleep(self, level):
        self.calls.append("sleep")
        self.asleep = {"weights", "kv_cache"}
        for parameter in self.model.parameters():
            parameter.data = torch.full_like(parameter, torch.nan)

    def wake_up(self, tags):
        assert set(tags) <= self.asleep
        self.asleep -= set(tags)

    def generate(self, *args, **kwargs):
        given = signature(LLM.generate).bind(self, *args, **kwargs).arguments
        assert not self.asleep and not self.caches_stale
        self.calls += ["generate"] * (self.calls[-1:] != ["generate"])
        return [self._complete(*pair) for pair in zip(given["prompts"], given["sampling_params"], strict=True)]

    def process(self, prompt, params):
        request = self.inputs.process_inputs(str(len(self.requests)), prompt, params, ("generate",))
        for feature in request.mm_features or ():  # like vLLM, trust the id and keep the first pixels that had it
            feature.data = self.pictures.setdefault(feature.identifier, feature.data)
        self.requests.append(request)
        return request

    def positions(self, token_ids, features):
        family = _WITH_OWN_POSITIONS.get(self.config.hf_config.model_type)
        if family is None:
            return torch.arange(len(token_ids))[None]
        weightless = family.__new__(family)
        object.__setattr__(weightless, "config", self.config.hf_config)
        return weightless.get_mrope_input_positions(token_ids, features)[0][:, None]

    def _pixels(self, features):
        pixels = {}
        for feature in features:
            for key, field in feature.data.items():
                if key.startswith("pixel_values") or key.endswith("grid_thw"):
                    pixels.setdefault(key, []).append(field.data)
        if self.config.hf_config.model_type == "smolvlm":
            return {key: self._normalised(torch.cat(it))[None] for key, it in pixels.items()}
        return {
            key: torch.stack(it) if key.endswith("thw") else self._normalised(torch.cat(it))
            for key, it in pixels.items()
        }

    def _normalised(self, pixels):
        """vLLM leaves this to the GPU where it can."""
        if pixels.is_floating_point():
            return pixels.float()
        mean, std = (
            torch.tensor(it)[:, None] for it in (self.image_processor.image_mean, self.image_processor.image_std)
        )
        return ((pixels.reshape(len(pixels), 3, -1) / 255 - mean) / std).reshape(pixels.shape)

    @torch.no_grad()
    def _complete(self, prompt, params):
        request = self.process(prompt, params)
        params, features, tokens, logprobs = request.sampling_params, request.mm_features or [], [], []
        generator, pixels = torch.Generator().manual_seed(params.seed), self._pixels(features)
        stops = {*params.stop_token_ids, *([] if params.ignore_eos else [params.eos_token_id])}
        while len(tokens) < params.max_tokens and not stops & set(tokens):
            ids = request.prompt_token_ids + tokens
            outputs = self.model(torch.tensor([ids]), position_ids=self.positions(ids, features), **pixels)
            logits = outputs.logits[0, -1].float()
            logits[list(params.logit_bias)] += torch.tensor(list(params.logit_bias.values()))
            logps = (logits / (params.temperature or 1)).log_softmax(-1)
            token = int(
                torch.multinomial(logps.exp(), 1, generator=generator) if params.temperature else logps.argmax()
            )
            tokens.append(token)
            logprobs.append({token: Logprob(logps[token].item())})
        sample = CompletionOutput(0, "", tokens, None, logprobs if params.logprobs is not None else None)
        return RequestOutput(request.request_id, None, request.prompt_token_ids, None, [sample], True)
