"""What `device: auto` takes beside a GPU, and what happens with a card that torch cannot use."""

import numpy as np
import onnxruntime
import pytest

import rlrun
from rlrun.learners.devices import runs_that_fit, update_size
from tests.agents import small_agent
from tests.gpu import stand_in
from tests.support import game, small_config, weights_of

IMAGES = game("Blink", observation="frames")
BRIEF = {"train__steps": 104, "eval__episodes": 1, "eval__max_episode_steps": 5}
FAULTS = {
    "a GTX 1080": ({"capability": (6, 1)}, "no kernels for the GPU, whose compute capability is 6.1"),
    "a V100": ({"capability": (7, 0)}, r"is 7.0 \(they start at 7.5\); install a torch for an older CUDA"),
    "an old driver": ({"has_usable_driver": False}, "cannot start CUDA .* update the driver"),
    "too new": ({"capability": (13, 0), "kernel_error": "CUDA error: no kernel image\nmore"}, r"no kernel image\)"),
    "full": ({"kernel_error": "CUDA error: out of memory"}, "out of memory.* free the card"),
}


def with_lines(command, *arguments, **options):
    """Gives the result, and the notices about the device."""
    events = []
    result = command(*arguments, listener=events.append, **options)
    return result, [event for event in events if getattr(event, "text", "").startswith("device:")]


def auto(*env, **settings):
    return small_config(*env, **{"device": "auto"} | BRIEF | settings)


def test_the_lake_keeps_the_fused_learner_and_leaves_the_card_alone(card):
    result, lines = with_lines(rlrun.train, "frozenlake", {"train.steps": 300})
    assert (result.device, result.backend, result.exact_resume) == ("cpu", "fused", True)
    expected = "device: auto takes the CPU, because a network this small should be faster there; "
    assert [(line.text, line.is_warning) for line in lines] == [(f"{expected}device=cuda takes the GPU", False)]
    assert not card.counts


@pytest.mark.parametrize(
    ("config", "device", "reason"),
    [
        (auto(IMAGES), "cuda", "the observations are images; device=cpu takes the CPU"),
        (auto(network__hidden=[1024, 1024]), "cuda", "the network is large"),
        (auto(network__hidden=[256, 256], algorithm__batch_size=512), "cuda", "the network is large"),
        (auto(network__hidden=[256, 256], backend="torch"), "cpu", "this small"),
    ],
)
def test_train_and_eval_say_once_which_device_they_take(card, config, device, reason):
    result, lines = with_lines(rlrun.train, config, out="run")
    assert result.device == device and len(lines) == 1 and reason in lines[0].text
    card.counts.clear()
    assert with_lines(rlrun.evaluate, "run")[1] == lines
    assert bool(card.counts) == (device == "cuda")


@pytest.mark.parametrize(
    "settings", [{"device": "cpu"}, {"device": "cuda"}, {"device": "cuda:0"}, {"backend": "fused"}]
)
def test_the_users_choice_holds_without_a_line(card, settings):
    result, lines = with_lines(rlrun.train, auto(IMAGES, **settings))
    assert (result.device, lines) == (settings.get("device", "cpu"), [])


def test_without_a_gpu_there_is_no_line(card):
    card.is_present = False
    result, lines = with_lines(rlrun.train, auto(IMAGES))
    assert (result.device, lines) == ("cpu", [])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_card_that_cannot_be_used(card, fault, tmp_path):
    vars(card).update(FAULTS[fault][0])
    with pytest.raises(rlrun.ConfigError, match=f"device: cuda cannot be used: .*{FAULTS[fault][1]}.*device=cpu"):
        rlrun.train(auto(IMAGES, device="cuda"))
    assert not list(tmp_path.iterdir())
    with pytest.warns(RuntimeWarning, match=f"auto takes the CPU, because .*{FAULTS[fault][1]}"):
        assert rlrun.train(auto(IMAGES)).device == "cpu"
    assert with_lines(rlrun.train, auto(IMAGES, device="cpu"))[1] == []


def test_a_small_network_is_not_sent_to_a_card_without_kernels(card):
    card.capability = (6, 0)
    (line,) = with_lines(rlrun.train, auto())[1]
    assert "no kernels" in line.text and "device=cuda" not in line.text and not line.is_warning


@pytest.mark.parametrize(
    "state",
    [
        {"capability": (8, 9)},
        {"capability": (13, 0)},  # The driver compiles compute_120 for it.
        {"capability": (6, 1), "arch_list": ("sm_50", "sm_60", "sm_90a")},  # The remedy: a torch for an older CUDA.
        {"capability": (9, 0), "arch_list": ("gfx90a", "gfx1100")},
    ],
    ids=str,
)
def test_a_card_that_is_not_listed_may_still_run_the_kernels(card, state):
    vars(card).update(state)
    assert small_agent(IMAGES, device="auto").learner.weights.is_cuda


def test_a_run_that_began_without_a_gpu_resumes_exactly_beside_one(card):
    card.is_present = False
    rlrun.train(auto(IMAGES, train__steps=160), out="whole")
    rlrun.train(auto(IMAGES), out="parts")
    card.is_present = True
    result, (line,) = with_lines(rlrun.resume, "parts", {"train.steps": 160})
    assert result.exact_resume and weights_of("parts") == weights_of("whole")
    assert "the CPU, because this run has trained there so far; device=cuda" in line.text
    assert rlrun.resume("parts", {"train.steps": 170, "device": "cuda"}).device == "cuda"


def test_a_run_on_the_gpu_stays_there_while_it_can(card):
    rlrun.train(auto(device="cuda"), out="run")
    assert rlrun.resume("run", {"train.steps": 108, "device": "auto"}).device == "cuda"
    card.has_usable_driver = False
    with pytest.warns(RuntimeWarning, match="auto takes the CPU"):
        assert rlrun.resume("run", {"train.steps": 112}).updates == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:in .* of the logged states")
def test_a_run_from_a_gpu_is_used_without_one():
    with stand_in.installed():
        rlrun.train(auto(device="cuda", train__steps=140), out="run")
    assert rlrun.collect("run", out="Data", episodes=2, epsilon=1).episodes == 2
    estimate, (line,) = with_lines(rlrun.evaluate, "run", data="Data")
    assert estimate.episodes == 2 and "an estimate runs on the CPU" in line.text
    assert rlrun.evaluate("run", {"device": "cpu"}).episodes == 1
    rlrun.export("run", out="policy.onnx")
    session, obs = onnxruntime.InferenceSession("policy.onnx"), np.full((1, 4), 0.1, np.float32)
    (values,) = session.run(["q"], {session.get_inputs()[0].name: obs})
    assert values[0] == pytest.approx(rlrun.load("run").q_values(obs[0]), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"algorithm__batch_size": 100}, 100),
        ({"algorithm__batch_size": 4}, 32),
        ({"algorithm": {"batch_size": 10, "td_lambda": 0.5, "n_step": None, "sequence_length": 8}}, 80),
    ],
)
def test_the_size_of_an_update_by_hand(settings, rows):
    """The layers of 4 by 16 and 16 by 2 have 114 weights and biases."""
    agent = small_agent(**settings)
    assert update_size(agent.config, agent.learner.network) == 114 * rows


@pytest.mark.parametrize(("replay_gb", "card_gb", "runs"), [(0, 8, 4), (2, 8, 2), (7, 24, 2), (7, 80, 4), (30, 8, 1)])
def test_the_runs_that_fit_a_card(card, replay_gb, card_gb, runs):
    card.total_memory = card_gb << 30
    assert runs_that_fit("cuda", small_agent().learner.network, replay_gb << 30, most=4) == runs
