"""Train a torch network through a NumPy simulator, so that it slides a puck to any target.

The network is never told the right speed. It learns from where the simulated puck comes to rest.
"""

# mypy: allow-untyped-calls

import numpy as np
import torch

import diffiface as di

FRICTION, DRAG = 2.0, 0.15  # in m/s**2 and 1/m
STEP = 0.02  # seconds


def distance(speed: float) -> float:
    """Return how far a puck slides until friction and the air have stopped it."""
    position = 0.0
    while speed > STEP * FRICTION:
        halfway = speed - 0.5 * STEP * (FRICTION + DRAG * speed**2)
        position += STEP * halfway
        speed -= STEP * (FRICTION + DRAG * halfway**2)
    return position + speed * abs(speed) / (2 * FRICTION)


simulator = di.prepare(distance, 3.0)

if __name__ == "__main__":
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(1, 16),
        torch.nn.Tanh(),
        torch.nn.Linear(16, 1),
        torch.nn.Softplus(),
        torch.nn.Flatten(0),
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
    for _ in range(400):
        targets = 1 + 3 * torch.rand(16)
        reached = torch.vmap(simulator)(network(targets[:, None] - 2.5))
        loss = (reached - targets).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

    targets = torch.linspace(1.25, 3.75, 6)
    speeds = network(targets[:, None] - 2.5).detach().numpy().astype(np.float64)
    for target, speed in zip(targets, speeds):
        print(f"target {target:.2f} m: at {speed:.3f} m/s the puck stops after {distance(speed):.2f} m")
