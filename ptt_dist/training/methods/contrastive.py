"""Contrastive divergence (CD-k): the chains start from the data in every update."""

from torch import Tensor

from ptt_dist.training.methods.persistent import PersistentChains


class ContrastiveDivergence(PersistentChains):
    """With as many chains as rows in a batch, chain i starts from the minibatch's row i."""

    def advance(self, swaps: Tensor) -> None:
        ladder = self.ladder
        for span, chains in ladder.top_chains():
            chains.states = self.batches.draw(ladder.chains, span, self.batch_key)
            chains.fields, chains.energy = ladder.machine.evaluate(chains.states)
        super().advance(swaps)
