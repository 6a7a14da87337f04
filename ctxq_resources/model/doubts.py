"""Which of release 0.1.0's stored rows and answers cannot be trusted. All others are reused."""

from typing import Any

from ctxq_resources.model.architecture import rotary_switch
from ctxq_resources.model.identity import Doubts

# It took their layers from `hidden_states` as if that began with the embedding.
SHIFTED_LAYERS = {"mamba", "falcon_mamba", "rwkv"}
# It missed their sliding window, which they apply through the mask alone.
MISSED_WINDOW = {"phimoe", "qwen2_moe"}


def doubts_about(config: Any, engine: str) -> Doubts:
    if config.model_type in SHIFTED_LAYERS:
        return Doubts(rows=0)
    switch = rotary_switch(config)  # both engines chose the rotary factors of all sequences by the longest
    window = config.sliding_window if config.model_type in MISSED_WINDOW else None
    either = min(filter(None, [switch, window]), default=None)
    return Doubts(rows=either, answers=either if engine == "transformers" else switch)
