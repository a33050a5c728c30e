"""SigLIP in process: unit vectors for queries and frames."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer
from transformers.integrations import deepspeed
from xxhash import xxh3_128

from reflect_r1.errors import UserError
from reflect_r1.video.store import StoredVideo

_BATCH = 32
_VECTORS_IN_MEMORY = 8192


def best_device() -> torch.device:
    """This rank's own. The index matters: the threads that load weights would take a bare "cuda" for the first GPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    return torch.device(accelerator.type, torch.accelerator.current_device_index())


def inference_dtype(device: torch.device) -> torch.dtype:
    # On a CPU without bfloat16 instructions, that type is hundreds of times slower.
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def weights_digest(parameters: Iterable[torch.Tensor]) -> str:
    """Names a set of weights, so that no cached vector is ever used with other ones."""
    digest = xxh3_128()
    for parameter in parameters:
        digest.update(parameter.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def _outside_zero3() -> Iterator[None]:
    """Ranks search at different times, so each needs whole weights, which `from_pretrained` would shard."""
    reference = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = reference


class Embedder:
    def __init__(self, name: str, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        try:
            with _outside_zero3():
                model = AutoModel.from_pretrained(name, dtype=inference_dtype(self.device))
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.image_processor = AutoImageProcessor.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load the search model {name!r}: {error}") from error
        if not hasattr(model, "get_text_features"):
            raise UserError(f"The search model {name!r} does not embed both text and pictures, as SigLIP does.")
        self.digest = weights_digest(model.parameters())
        self.model = model.to(self.device).eval()
        self.embed_query = lru_cache(_VECTORS_IN_MEMORY)(self._embed_query)
        self._recent: OrderedDict[str, np.ndarray] = OrderedDict()

    @torch.no_grad()
    def embed_video(self, video: StoredVideo) -> np.ndarray:
        """`(frames, width)` vectors. A picture seen lately, in this video or another, is not embedded again."""
        new = {digest: index for index, digest in enumerate(video.digests) if digest not in self._recent}
        digests = list(new)
        for start in tqdm(range(0, len(digests), _BATCH), "Embedding", unit="batch", delay=5, leave=False):
            batch = digests[start : start + _BATCH]
            inputs = self.image_processor([video.picture(new[digest]) for digest in batch], return_tensors="pt")
            outputs = self.model.get_image_features(**inputs.to(self.device, self.model.dtype))
            self._recent.update(zip(batch, _unit(outputs.pooler_output), strict=True))
        vectors = np.stack([self._recent[digest] for digest in video.digests])
        while len(self._recent) > _VECTORS_IN_MEMORY:
            self._recent.popitem(last=False)
        return vectors

    @torch.no_grad()
    def _embed_query(self, query: str) -> np.ndarray:
        # SigLIP pools the last position and was trained on padded text with no attention mask.
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(query, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return _unit(self.model.get_text_features(input_ids=tokens.input_ids.to(self.device)).pooler_output)[0]


def _unit(vectors: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.normalize(vectors.float(), dim=-1).cpu().numpy()
