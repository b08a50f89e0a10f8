"""What is particular to the verl backend, through its operations."""

import threading

import pytest
import ray

from rlhub_trainers import Row
from rlhub_trainers.backends.requests import Decoding, Interrupted, Request
from rlhub_trainers.backends.verl.sampling import generate_arguments
from rlhub_trainers.grpo import Grpo
from rlhub_trainers.losses import Loss, normalise
from tiny import backend_of, random_rows, relative_error, save_model, stored_gradient

LOSS = Loss(Grpo().token_loss())
REQUESTS = [Request((1, 2, n), 4, seed=n) for n in range(4)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With this vocabulary, the head takes 512 tokens at a time."""
    return save_model(tmp_path_factory.mktemp("wide"), vocab_size=2**17, hidden_size=8, head_dim=2)


@pytest.fixture(scope="module")
def backend(model):
    backend = backend_of(model, backend="verl", gpus=2)
    yield backend
    backend.close()


def servers(backend):
    return [replica.server_handle for replica in backend.samplers.replicas]


def states(backend):
    """Of each sampler: whether it is awake, whether it has weights, and the number of its last sync."""

    def state(server):
        return bool(server.awake), any(value.numel() for value in server.model.parameters()), server.global_steps

    return set(ray.get([server.__ray_call__.remote(state) for server in servers(backend)]))


def test_the_sampler_loses_its_weights_in_sleep_as_vllm_does(backend):
    arguments = generate_arguments("0", REQUESTS[0], Decoding(1, 1))
    backend.sample(REQUESTS, Decoding(1, 1))
    [server, _] = servers(backend)
    assert ray.get(server.generate.remote(**arguments)).token_ids
    backend.samplers.sleep()
    for _ in range(2):  # waking it is not enough
        with pytest.raises(Exception, match="asleep, or has had no weights"):
            ray.get(server.generate.remote(**arguments))
        ray.get(server.wake_up.remote())
    ray.get(server.sleep.remote())


def test_it_sleeps_before_every_trainer_call_and_is_synced_before_it_samples(backend, tmp_path):
    rows = random_rows()[3:]
    operations = {
        "logprobs": [rows],
        "entropies": [rows],
        "forward_backward": [rows, LOSS],
        "keep_gradient": ["kept"],
        "dot": [],
        "add_gradient": ["kept", 1],
        "step": [0.01],
        "clear_gradient": [],
        "begin_rl": [True],
        "save": [tmp_path],
        "load": [tmp_path],
    }
    real, seen = backend.workers, []

    class Spied:
        def __init__(self, worker):
            self.run, self.worker = self, worker

        def remote(self, *arguments):
            seen.append(states(backend))
            return self.worker.run.remote(*arguments)

    backend.workers = list(map(Spied, real))
    for name, arguments in operations.items():
        first = backend.sample(REQUESTS, Decoding(1, 1))
        [(awake, has_weights, sync)] = states(backend)
        assert awake and has_weights
        assert backend.sample(REQUESTS, Decoding(1, 1)) == first and states(backend) == {(True, True, sync)}
        seen.clear()
        getattr(backend, name)(*arguments)
        assert seen and all(state == {(False, False, sync)} for state in seen), name
    backend.workers = real


def test_ranks_whose_heads_take_unequal_chunks_give_the_local_gradient(backend, model, tmp_path):
    rows = [Row([1], [*range(600)], columns={"advantage": 1.0}), Row([2] * 600, [5], columns={"advantage": -50.0})]
    normalise(rows, "token")
    local = backend_of(model)
    local.save(tmp_path)
    backend.load(tmp_path)
    for each in (backend, local):
        each.forward_backward(rows, LOSS)
    assert relative_error(stored_gradient(backend), stored_gradient(local)) < 1e-5


def test_cancelled_sampling_leaves_a_backend_that_can_save(backend, tmp_path):
    threading.Timer(1, backend.cancel.set).start()
    with pytest.raises(Interrupted):
        backend.sample([Request((1,), 1000, seed) for seed in range(2000)], Decoding(1, 1))
    backend.save(tmp_path)
    backend.cancel.clear()
    assert (tmp_path / "model/model.safetensors").exists() and len(backend.sample(REQUESTS, Decoding(1, 1))) == 4
