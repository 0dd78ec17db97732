"""Each method supplies the negative samples to the one loop."""

from ptt_dist.training.methods.contrastive import ContrastiveDivergence
from ptt_dist.training.methods.fast_weights import FastWeights
from ptt_dist.training.methods.persistent import PersistentChains
from ptt_dist.training.methods.ptt import TrajectoryTempering
from ptt_dist.training.methods.temperature import TemperatureTempering

METHODS: dict[str, type[PersistentChains]] = {
    "ptt": TrajectoryTempering,
    "pcd": PersistentChains,
    "cd": ContrastiveDivergence,
    "fpcd": FastWeights,
    "pt": TemperatureTempering,
}
