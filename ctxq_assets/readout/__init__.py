"""Ridge read-outs and their permutation nulls: arrays in, arrays out."""

from ctxq_assets.readout.arms import Blend
from ctxq_assets.readout.evaluation import Evaluation, evaluate
from ctxq_assets.readout.maps import FittedMap

__all__ = ["Blend", "Evaluation", "FittedMap", "evaluate"]
