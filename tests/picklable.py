"""Things that pickle can find by name, which it cannot in a test module."""


class Well:
    def __init__(self, depth):
        self.depth = depth

    def energy(self, x):
        return self.depth * (x * x).sum()


def norm(x):
    return (x * x).sum() ** 0.5
