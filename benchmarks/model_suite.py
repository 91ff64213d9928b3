"""One step of a whole model as a suite, for models.py to time its peers in turns.

MODEL holds, as JSON, the workloads' `path`, the model's `name`, the `peers`, and their `databases`.
"""

import json
import os
from functools import cache, partial

import torch
from model_stages import Model

import tunesmith
from tunesmith.compiler import hook
from tunesmith.lookup.service import Lookup


def declare(path, name, peers, databases):
    lookups = {peer: Lookup(database) for peer, database in databases.items()}

    @cache
    def model():
        return Model(path, name, databases)

    @torch.enable_grad()
    def step(peer, built):
        hook.set_handler("lookup", lookups.get(peer))  # `enable` would recompile the other peers
        return built.results(peer)

    providers = {peer: partial(step, peer) for peer in peers}
    tunesmith.benchmark(partial(step, "eager"), lambda: model(), providers=providers, name=name)


declare(**json.loads(os.environ["MODEL"]))
