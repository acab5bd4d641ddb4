"""Seeding."""

import torch


def seed(seed_state: int, ctx: object = "all") -> None:
    torch.manual_seed(seed_state)
