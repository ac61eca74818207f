"""`python -m conformance.without_us WAY FOLDER` runs what a way has left in the folder on a new
input, and then the model itself. It saves both answers there."""

import sys
from pathlib import Path

import torch
from conformance.models import random_input
from conformance.ways import WAYS, differentiated

if __name__ == "__main__":
    way, folder = WAYS[sys.argv[1]], Path(sys.argv[2])
    model, x = way.model(), random_input(2)
    got = list(way.load(model, folder)(x))
    stock = model(x)
    if len(got) > len(stock):
        stock = differentiated(model, model)(x)
    assert "tuned" not in sys.modules
    torch.save([[each.detach() for each in answer] for answer in (got, stock)], folder / "answers")
