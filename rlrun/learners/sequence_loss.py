"""The loss over sequences. One pass of a network values every observation, as the start and as the end of a step."""

import torch
from torch import Tensor

from rlrun.learners.loaders import TensorSequences
from rlrun.learners.loss import LossFromTargets, LossOutput, pick
from rlrun.losses import branches, sequences
from rlrun.losses.candidates import best_candidate
from rlrun.networks.cores import Unroll
from rlrun.networks.network import Extras, Network, mean_of


class SequenceLoss(LossFromTargets):
    def __call__(self, online: Network, target: Network, batch: TensorSequences) -> LossOutput:
        values = self.values(online, batch, batch.noise[0])
        # Noise and dropout must not steer the choice of the next action, so with them that takes a pass of its own.
        is_plain = batch.noise[0] is None and not online.users_torsos
        goal = self.target(online, target, batch, values.detach() if is_plain else None)
        result = self._compare(online, batch, values, pick(online, values, batch.action), goal, batch.is_learned)
        if batch.weight is None:
            return result
        shape = (-1, len(batch.burn_in), online.task.agents if online.mixer is None else 1)
        errors = result.priorities.detach().view(shape)
        return result._replace(priorities=sequences.priorities(errors, batch.is_learned.view(shape)))

    def values(self, network: Network, batch: TensorSequences, noise: Tensor | None = None) -> Tensor:
        burns_in = (batch.burn_in > 0).unsqueeze(1).expand(-1, network.task.agents).flatten()
        unroll = Unroll(batch.alive, self._algorithm.burn_in, burns_in)
        return network.forward(batch.obs, batch.carry, Extras(noise, batch.candidates, unroll))[0]

    @torch.no_grad()
    def target(self, online: Network, target: Network, batch: TensorSequences, known: Tensor | None = None) -> Tensor:
        """Gives `[rewards, atoms]`. `known` are the online network's values, if they are at hand."""
        algorithm, sizes = self._algorithm, online.task.action.branch_sizes
        values = self.values(target, batch, batch.noise[2])
        if algorithm.munchausen:
            log_chances = branches.log_policy(mean_of(values), batch.legal, algorithm.munchausen_tau, sizes)
            returns = self._returns(
                target, batch, branches.soft_value(values, log_chances, algorithm.munchausen_tau, sizes)
            )
            return returns + self._bonus(log_chances, batch.action, sizes).unsqueeze(1)
        selecting = values
        if algorithm.double:
            selecting = self.values(online, batch, batch.noise[1]) if known is None else known
        if batch.candidates:
            best = best_candidate(mean_of(selecting), batch.candidates.row, len(batch.obs))
        else:
            best = branches.best_action(mean_of(selecting), batch.legal, sizes)
        return self._returns(target, batch, pick(target, values, best))

    def _returns(self, target: Network, batch: TensorSequences, value: Tensor) -> Tensor:
        """`value` is each agent's, of the observation in its row."""
        if target.mixer is not None:
            value = target.mixer(value, batch.is_valued, batch.obs, batch.global_state)
        steps = len(batch.obs) // target.task.agents // len(batch.burn_in)
        reward, discount, trace = (field.view(steps, -1) for field in (batch.reward, batch.discount, batch.trace))
        next_value = value.unflatten(0, (steps, -1)).roll(-1, 0)
        n_step = self._algorithm.resolved_n_step if self._algorithm.td_lambda is None else None
        return sequences.returns(reward, discount, trace, next_value, n_step).flatten(0, 1)
