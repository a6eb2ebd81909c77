import warnings

import numpy as np

from checker import case, ints

V, M, T = (5,), (2, 3), (2, 3, 4)
INDICES = [np.diag_indices_from, np.tril_indices_from, np.triu_indices_from]


def appends(a):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "np.append converted Python numeric scalars")  # since NumPy 2.6
        return np.append(a, 1.0), np.append(0, a), np.append(a, a[:1], axis=0)


CASES = [
    case([np.shape, np.ndim, np.size], lambda x: x * np.shape(x)[1] * np.ndim(x) / np.size(x, 0), M),
    case(np.result_type, lambda x: x * np.ones(3, np.result_type(x, 1.0)), M),
    case([np.iscomplexobj, np.isrealobj], lambda x: x * np.isrealobj(x) + np.iscomplexobj(x), M),
    case([np.zeros_like, np.ones_like], lambda x: (np.zeros_like(x), x + np.ones_like(x, shape=3)), M),
    case([np.finfo, np.iinfo], lambda x, k: x * (np.finfo(x[0]).bits > 16) * np.iinfo(k[0]).bits, V, ints(V)),
    case(np.min_scalar_type, lambda x: x * np.min_scalar_type(x[0]).itemsize, V),
    case(
        np.may_share_memory, lambda x: x * (1 + np.may_share_memory(x, x[1:]) + np.may_share_memory(x, -x)), V
    ),
    case(
        np.shares_memory,
        lambda x: x * (1 + np.shares_memory(x[::2], x[1::2]) + np.shares_memory(x, x[1:])),
        V,
    ),
    case(np.empty_like, lambda x: x * np.empty_like(x).size, M),
    case(np.squeeze, lambda x: (np.squeeze(x), x.squeeze(0), np.squeeze(x[:, :1])), (1, 3, 1)),
    case(np.expand_dims, lambda x: (np.expand_dims(x, -1), np.expand_dims(x, (0, 2))), M),
    *[case(f, (), V, M, (1, 2, 2)) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)],
    case(np.reshape, lambda x: (np.reshape(x, -1), x.reshape(4, 6), x.reshape((3, -1), order="F")), T),
    case(np.reshape, lambda x: (x.T.reshape(2, 3), x[0, 0].reshape(1, 1), x[:1, :1].reshape(())), M),
    case(np.ravel, lambda x: (np.ravel(x), x.T.ravel(), x.ravel("F"), x.flatten(), x.T.flatten("F")), M),
    case(np.copy, lambda x: (np.copy(x), x.copy(), x, x.T.copy()), M),
    case(np.transpose, lambda x: (x.T, x.transpose(1, 2, 0), np.transpose(x, (-1, 0, 1))), T),
    case(np.swapaxes, lambda x: (np.swapaxes(x, 0, -1), x.swapaxes(1, 1)), T),
    case(np.moveaxis, lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, [0, 1], [2, 0])), T),
    case(np.matrix_transpose, lambda x: np.matrix_transpose(x) * x.mT, T),
    case(np.broadcast_to, lambda x: (np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(x, (3, 0))), (3, 1)),
    case(np.flip, lambda x: (np.flip(x), np.flip(x, 1), np.flip(x, (0, -1))), T),
    case(np.concatenate, lambda a, b: np.concatenate([a, b, a[:0], a, np.ones((1, 3))]), M, (1, 3)),
    case(np.concatenate, lambda a: (np.concatenate((a, a), -1), np.concatenate([a, a.T], axis=None)), M),
    case(np.concatenate, lambda x, k: np.concatenate([[0], x, k, [x[0], 1.5]]), V, ints((2,))),
    case(np.concatenate, lambda x: np.concatenate(x), T),
    case(np.stack, lambda a, b: (np.stack([a, b]), np.stack((a, b, a), -1), np.stack(a, 1)), M, M),
    case(np.stack, lambda a, b: np.stack([a, 2.0, a * b]), (), ()),
    case(np.stack, lambda a: np.stack([a, a], dtype=np.float64), V),
    case(np.hstack, lambda a: (np.hstack([a, a[:, :1]]), np.hstack([a[0], a[1, 1], 3.0])), M),
    case(np.vstack, lambda a: (np.vstack([a, a[0], [1, 2, 3]]), np.vstack([a[0, 0], a[1, 1]])), M),
    case(np.dstack, lambda a: (np.dstack([a, a**2]), np.dstack([a[0], a[1]])), M),
    case(np.column_stack, lambda a: np.column_stack([a, a[:, 0], np.ones(2)]), M),
    case(np.append, appends, M),
    case(np.split, lambda x: (np.split(x, 2), np.split(x, [1, 3], -1), np.split(x, [3, 1, 9], 2)), T),
    case(np.array_split, lambda x: (np.array_split(x, 3), np.array_split(x, 7), np.array_split(x, [-2])), V),
    case(np.roll, lambda x: (np.roll(x, 1), np.roll(x, -4, 1), np.roll(x, (1, 2), (0, -1))), M),
    case(np.roll, lambda x: (np.roll(x, 0), np.roll(x, 5), np.roll(x, (1, 2)), np.roll(x[:0], 1)), V),
    case(np.roll, lambda x, k: np.roll(x, k), V, ints(())),
    case(np.take, M, ints((2, 4), -6, 6)),
    case(np.take, lambda x: (np.take(x, [2, 0, 2], 1), x.take(-1, axis=0), x.take(4), x.take([])), M),
    case(np.tile, lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2)), np.tile(x[0, 0], 3), np.tile(x, 0)), M),
    case(np.repeat, lambda x: (np.repeat(x, 2), x.repeat([1, 0, 3], axis=1), np.repeat(x[0, 0], 2)), M),
    case(np.repeat, V, ints(V, 0, 3)),
    case(np.diagonal, lambda x: (np.diagonal(x), x.diagonal(1, 2, 1), np.diagonal(x[0], -1)), T),
    case([np.fliplr, np.flipud, np.rollaxis], lambda x: (np.fliplr(x), np.flipud(x), np.rollaxis(x, 2)), T),
    case(np.rot90, lambda x: [np.rot90(x, k, (2, 0)) for k in (-1, 0, 1, 2)], T),
    case(
        [np.hsplit, np.vsplit, np.dsplit], lambda x: (np.hsplit(x, 3), np.vsplit(x, [1]), np.dsplit(x, 2)), T
    ),
    case(
        [np.unstack, np.hsplit], lambda x: (np.unstack(x, axis=1), np.unstack(x[0]), np.hsplit(x[0], [1])), M
    ),
    case([np.concat, np.permute_dims], lambda x: np.concat([np.permute_dims(x, (1, 0)), x[:, :2]]), M),
    case(np.take, lambda x, k: (np.take(x, k, mode="wrap"), x.take(k, 1, mode="clip")), M, ints(V, -9, 9)),
    case([np.common_type, np.can_cast], lambda x: x.astype(np.common_type(x)) * np.can_cast(x, float), V),
    case(INDICES, lambda x: [x[f(x)] for f in INDICES], (3, 3)),
]
