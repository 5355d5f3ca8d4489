"""What the snippets of tables.md take for granted."""

import torch

REPLACEMENTS = {
    "50_000_000": "1000",
    "1_000_000": "1000",
    "{1000000, ": "{1000, ",
    ".on_device = 1": f".on_device = {torch.cuda.is_available():d}",
    "scaler.scale(loss)": "scaler.scale(loss_of(embedding(ids), targets))",
}

batches = [(torch.tensor([1, 5, 5]), torch.ones(3, 128))] * 2
updates = torch.ones(3, 128)
model = torch.nn.Linear(128, 1)
scaler = torch.amp.GradScaler("cuda" if torch.cuda.is_available() else "cpu")


def loss_of(rows, targets):
    return (rows - targets.to(rows.device)).square().mean()
