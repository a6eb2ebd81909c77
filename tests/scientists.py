"""Objective functions written the way scientists write them, untidy habits included.

None was written with the library in mind. When one fails, mend the library, not the function.
"""

# ruff: noqa: RUF005, RUF007, SIM300

import copy
import math
from collections import namedtuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from numpy import arange, array, asarray, atleast_2d, cos, dot, exp, pi, prod, r_, roll, sin, zeros
from scipy import integrate, special, stats

rng = np.random.default_rng(7)
T = np.linspace(0.1, 3.0, 12)
Y = np.sin(T) + 0.1 * rng.normal(size=12)
X = np.column_stack([np.ones(12), rng.normal(size=(12, 2))])
COUNTS = rng.poisson(3.0, 12)
EVENT = rng.random(12) < 0.7
GROUP = np.repeat([0, 1, 2], 4)


def lotka_volterra(p):
    def rhs(t, z):
        u, v = z
        return np.array([p[0] * u - p[1] * u * v, -p[2] * v + p[3] * u * v])

    z, h, out = np.array([1.0, 0.5]), 0.1, np.empty((8, 2))
    for i in range(8):
        k1 = rhs(i * h, z)
        k2 = rhs(i * h + h / 2, z + h / 2 * k1)
        k3 = rhs(i * h + h / 2, z + h / 2 * k2)
        k4 = rhs(i * h + h, z + h * k3)
        z += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        out[i] = z
    return np.sum((np.log(out[:, 0]) - Y[:8]) ** 2)


def sir(theta, cases):
    beta, gamma = map(math.exp, theta)
    s, i = [990.0], [10.0]
    for _ in cases[1:]:
        new = beta * s[-1] * i[-1] / 1000
        s.append(max(s[-1] - new, 0))
        i.append(i[-1] + new - gamma * i[-1])
    return -stats.poisson.logpmf(cases, 0.2 * np.array(i)).sum()


class Pendulum:
    def __init__(self):
        self.state = np.zeros(2)
        self.history = []

    def step(self, g, c, dt=0.05):
        self.state[1] -= dt * (g * math.sin(self.state[0]) + c * self.state[1])
        self.state[0] += dt * self.state[1]
        self.history.append(self.state.copy())


def pendulum(x):
    model = Pendulum()
    model.state[:] = x[2], 0
    for _ in range(12):
        model.step(*x[:2])
    return float(np.mean(np.square(np.vstack(model.history)[:, 0] - Y)))


def kalman(p, ys):
    F = np.eye(2)
    F[0, 1] = p[0]
    Q = np.diag(np.exp(p[1:3]))
    H = np.array([[1.0, 0.0]])
    m, P, ll = np.zeros((2, 1)), 10 * np.identity(2), 0
    for y in ys[:6]:
        m = F.dot(m)
        P = F.dot(P).dot(F.T) + Q
        v = y - H @ m
        S = H @ P @ H.T + p[3] ** 2
        K = P @ H.T @ np.linalg.inv(S)
        m = m + K @ v
        P -= K @ S @ K.T
        ll += -0.5 * (np.log(np.linalg.det(2 * np.pi * S)) + v.T @ np.linalg.solve(S, v))
    return -ll.item()


def holt_winters(p):
    alpha, beta = special.expit(p)
    level, trend = np.zeros_like(Y), np.zeros_like(Y)
    level[0] = Y[0]
    for t in range(1, len(Y)):
        level[t] = alpha * Y[t] + (1 - alpha) * (level[t - 1] + trend[t - 1])
        trend[t] = beta * (level[t] - level[t - 1]) + (1 - beta) * trend[t - 1]
    err = Y[1:] - (level + trend)[:-1]
    return np.inner(err, err)


def garch(params, r):
    mu, omega, a, b = params
    if omega <= 0 or a + b >= 1:
        return np.inf
    e = r - mu
    s2 = np.full(len(r), np.var(r))
    for t in range(1, r.size):
        s2[t] = omega + (a + 0.1 * (e[t - 1] < 0)) * e[t - 1] ** 2 + b * s2[t - 1]
    return -np.sum(stats.norm.logpdf(e, scale=np.sqrt(s2)))


def arma_css(p):
    resid = -Y
    resid[1:] += p[0] * Y[:-1]
    for t in range(1, len(resid)):
        resid[t] -= p[1] * resid[t - 1]
    return len(Y) / 2.0 * np.log(np.dot(resid, resid) / len(Y))


def hmm(p):
    G = np.eye(2)
    G[~np.eye(2, dtype=bool)] = np.exp(p[:2])
    G /= G.sum(axis=1, keepdims=True)
    delta = np.linalg.solve((np.eye(2) - G + 1).T, np.ones(2))
    B = stats.norm(p[2:4], 0.7).pdf(Y[:, None])
    la = np.log(delta * B[0])
    for b in B[1:6]:
        la = special.logsumexp(la[:, np.newaxis] + np.log(G), axis=0) + np.log(b)
    return -np.logaddexp.reduce(la)


def cox(beta):
    order = np.argsort(-T)
    eta = X[order, 1:] @ beta
    eta -= eta.max()
    return -(eta - np.log(np.cumsum(np.exp(eta))))[EVENT[order]].sum()


def weibull(p):
    k, lam = np.exp(p[0]), np.exp(X.dot(p[1:]))
    dead = stats.weibull_min.logpdf(T, k, scale=lam)
    alive = stats.weibull_min.logsf(T, k, scale=lam)
    return -np.where(EVENT, dead, alive).sum()


def mixed_model(p):
    ll = 0.0
    for g in np.unique(GROUP):
        idx = np.where(GROUP == g)[0]
        V = np.ones((len(idx), len(idx))) * p[3] ** 2
        V[np.diag_indices_from(V)] += p[4] ** 2
        c = scipy.linalg.cho_factor(V, lower=True)
        r = Y[idx] - X[idx] @ p[:3]
        ll -= np.log(np.diag(c[0])).sum() + 0.5 * r @ scipy.linalg.cho_solve(c, r)
    return -ll


def negative_binomial(params):
    params = np.asarray(params, dtype=float)
    mu = np.exp(np.clip(X @ params[:-1], -30, 30))
    size = 1.0 / params[-1]
    prob = size / (size + mu)
    coeff = special.gammaln(size + COUNTS) - special.gammaln(COUNTS + 1) - special.gammaln(size)
    return -np.nansum(coeff + size * np.log(prob) + special.xlog1py(COUNTS, -prob))


def ordered_probit(p):
    cuts = np.concatenate(([-np.inf], np.cumsum([p[0], np.exp(p[1])]), [np.inf]))
    xb = X[:, 1:].dot(p[2:])
    prob = stats.norm.cdf(cuts[GROUP + 1] - xb) - stats.norm.cdf(cuts[GROUP] - xb)
    return -np.log(prob + 1e-20).sum()


def lennard_jones(x):
    pos = x.reshape(-1, 3)
    d = np.linalg.norm(pos[:, None] - pos[None], axis=-1)
    np.fill_diagonal(d, np.inf)
    return 2 * np.sum(d**-12 - d**-6)


Atom = namedtuple("Atom", "xyz charge")


def force_field(x):
    atoms = [Atom(x[3 * i : 3 * i + 3], (-1) ** i * 0.3) for i in range(4)]
    b = [q.xyz - p.xyz for p, q in zip(atoms, atoms[1:], strict=False)]
    terms = {"bond": sum((math.sqrt(dot(v, v)) - 1) ** 2 for v in b)}
    u = [v / np.linalg.norm(v) for v in b]
    terms["angle"] = (np.degrees(np.arccos(np.clip(-u[0] @ u[1], -1, 1))) - 109.5) ** 2 / 1e3
    n1, n2 = np.cross(b[0], b[1]), np.cross(b[1], b[2])
    terms["torsion"] = 1 + math.cos(3 * math.atan2(np.cross(n1, n2).dot(u[1]), n1.dot(n2)))
    terms["coulomb"] = atoms[0].charge * atoms[3].charge / math.dist(atoms[0].xyz, atoms[3].xyz)
    return sum(terms.values())


def xy_lattice(theta):
    th = np.reshape(theta, (3, 3))
    psi = np.exp(1j * th)
    e = sum((psi * np.roll(psi, 1, ax).conj()).real.sum() for ax in (0, 1))
    return -e - 0.1 * abs(psi.mean())


def tight_binding(p):
    n = 5
    H = np.diag(p[0] * np.cos(np.arange(n))) - p[1] * (np.eye(n, k=1) + np.eye(n, k=-1))
    H[0, -1] = H[-1, 0] = -p[2]
    return 2 * np.sort(scipy.linalg.eigvalsh(H))[:2].sum()


def truss(area):
    nodes = np.array([[0, 0], [1, 0], [0, 1], [1, 1.0]])
    K = np.zeros((8, 8))
    for a, (i, j) in zip(area, [(0, 1), (2, 3), (1, 3), (0, 3), (2, 1)], strict=True):
        d = nodes[j] - nodes[i]
        L = np.hypot(*d)
        v = np.hstack([-d, d]) / L
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += a / L * np.outer(v, v)
    free = np.setdiff1d(np.arange(8), [0, 1, 4, 5])
    f, u = np.zeros(8), np.zeros(8)
    f[3] = -1
    u[free] = scipy.linalg.solve(K[free][:, free], f[free], assume_a="pos")
    return f @ u


def poisson_sparse(logk):
    k = np.exp(logk)
    A = sp.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1], format="csc")
    u = spla.spsolve(A, np.ones(len(k) - 1))
    return integrate.trapezoid(np.pad(u, 1) ** 2, dx=0.2)


LAPLACIAN = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(6, 6)).tocsr()


def allen_cahn(u0):
    u = u0.copy()
    for _ in range(5):
        u += 0.1 * (LAPLACIAN.dot(u) + u - u**3)
        u[[0, -1]] = 0.0
    return np.sum(np.gradient(u, 0.2) ** 2) + np.abs(np.diff(u)).sum()


def watson(x):
    n = len(x)
    fvec = zeros(11)
    for i in range(1, 10):
        div = float(i) / 9.0
        s1, dx = 0.0, 1.0
        for j in range(2, n + 1):
            s1 = s1 + (j - 1) * dx * x[j - 1]
            dx = div * dx
        fvec[i - 1] = s1 - np.polyval(x[::-1], div) ** 2 - 1.0
    fvec[9] = x[0]
    fvec[10] = x[1] - x[0] ** 2 - 1
    return math.fsum(fvec**2)


def helical_valley(x):
    if x[0] > 0:
        th = math.atan(x[1] / x[0]) / (2 * pi)
    elif x[0] < 0:
        th = math.atan(x[1] / x[0]) / (2 * pi) + 0.5
    else:
        th = math.copysign(0.25, x[1])
    f = [0.0] * 3
    f[0] = 10 * (x[2] - 10 * th)
    f[1] = 10 * (math.hypot(x[0], x[1]) - 1)
    f[2] = x[2]
    return dot(f, f)


def osborne(x):
    r = Y * 0
    for i in range(Y.shape[0]):
        r[i] = Y[i] - (x[0] + x[1] * exp(-T[i] * x[3]) + x[2] * exp(-T[i] * x[4]))
    return 0.5 * np.linalg.norm(r) ** 2


DEFAULTS = {"rates": np.array([1.0, 0.5, 0.2]), "dose": 10}


def pharmacokinetics(x):
    par = copy.deepcopy(DEFAULTS)
    par["rates"][:2] = 10**x
    ka, ke, k12 = par["rates"]
    A = array([[-ka, 0, 0], [ka, -ke - k12, 0.1], [0, k12, -0.1]])
    c = [scipy.linalg.expm(A * t)[1, 0] * par["dose"] for t in T[::4]]
    return np.sum((c - Y[::4]) ** 2)


class Benchmark:
    def __init__(self, dimensions):
        self.N = dimensions
        self.nfev = 0


class Hartmann(Benchmark):
    a = asarray([[3.0, 10, 30], [0.1, 10, 35], [3.0, 10, 30], [0.1, 10, 35]])
    p = asarray([[0.37, 0.12, 0.27], [0.47, 0.44, 0.75], [0.11, 0.87, 0.55], [0.04, 0.57, 0.88]])

    def fun(self, x, *args):
        self.nfev += 1
        XX = atleast_2d(x)
        d = np.sum(self.a * (XX - self.p) ** 2, axis=1)
        return -np.sum([1.0, 1.2, 3.0, 3.2] * exp(-d))


class Pinter(Benchmark):
    def fun(self, x, *args):
        self.nfev += 1
        i = arange(self.N) + 1
        xx = r_[x[-1], x, x[0]]
        A = xx[:-2] * sin(x) + sin(xx[2:])
        B = roll(x, 1) ** 2 - 2 * x + 3 * roll(x, -1) - cos(x) + 1
        return sum(i * x**2) + sum(20 * i * sin(A) ** 2) + prod(np.log10(1 + i * B**2))


class Cola(Benchmark):
    def fun(self, x, *args):
        xi = atleast_2d(asarray([0.0, x[0]] + list(x[1::2])))
        xj = np.repeat(xi, np.size(xi, 1), axis=0)
        yi = r_[0.0, 0.0, 0.0, 0.0]
        yi[2:] = x[2::2]
        inner = np.sqrt((xi.T - xj) ** 2 + np.subtract.outer(yi, yi) ** 2) - 1.2
        return np.sum(np.tril(inner**2, -1))


def gaussian_process(p):
    from scipy.spatial.distance import cdist

    Z = X[:, 1:] / np.exp(p[:2])
    K = p[2] ** 2 * np.exp(-0.5 * cdist(Z, Z, "sqeuclidean"))
    K.flat[:: len(K) + 1] += 0.1
    return -stats.multivariate_normal.logpdf(Y, mean=np.zeros(12), cov=K)


def spectrum(p):
    from scipy.signal import lfilter

    line = np.interp(T - p[0], T, Y) + p[1] * special.erfc((T - 1) / p[2])
    line = np.convolve(line, np.ones(3) / 3, mode="same")
    line = lfilter([1 - p[3]], [1, -p[3]], line)
    return np.log(np.abs(np.fft.rfft(line * np.hanning(12))) ** 2).mean()


def kepler(p):
    e, period = p
    M = (2 * np.pi * T / period) % (2 * np.pi)
    E = M.copy()
    while True:
        step = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= step
        if np.all(np.abs(step) < 1e-12):
            break
    nu = 2 * np.arctan(np.sqrt((1 + e) / (1 - e)) * np.tan(E / 2))
    return stats.t.logpdf(Y - np.cos(nu), df=4).sum()


CLUSTER = array([0.1, 0, 0.05, 1.1, 0.1, 0, 0.5, 1.0, 0.1, 0.6, 0.4, 0.95])

FUNCTIONS = [
    (lotka_volterra, array([1.1, 0.4, 0.6, 0.2]), ()),
    (sir, array([-1.0, -1.6]), (COUNTS,)),
    (pendulum, array([9.8, 0.3, 0.5]), ()),
    (kalman, array([0.9, -1.0, -2.0, 0.5]), (Y,)),
    (holt_winters, array([0.3, -0.5]), ()),
    (garch, array([0.45, 0.1, 0.15, 0.6]), (Y,)),
    (arma_css, array([0.5, 0.2]), ()),
    (hmm, array([-1.0, -1.5, 0.2, 0.9]), ()),
    (cox, array([0.3, -0.2]), ()),
    (weibull, array([0.2, 0.5, 0.1, -0.1]), ()),
    (mixed_model, array([0.5, 0.1, -0.1, 0.4, 0.6]), ()),
    (negative_binomial, array([1.0, 0.1, -0.2, 0.5]), ()),
    (ordered_probit, array([-0.4, 0.1, 0.3, -0.2]), ()),
    (lennard_jones, CLUSTER, ()),
    (force_field, CLUSTER, ()),
    (xy_lattice, np.sin(arange(9.0)), ()),
    (tight_binding, array([0.7, 1.0, 0.4]), ()),
    (truss, array([1.0, 1.2, 0.8, 0.9, 1.1]), ()),
    (poisson_sparse, array([0.1, -0.2, 0.3, 0.0, 0.2]), ()),
    (allen_cahn, array([0.1, 0.5, 0.9, -0.3, -0.7, 0.2]), ()),
    (watson, array([0.1, 0.9, 0.2, 0.4]), ()),
    (helical_valley, array([-1.0, 0.3, 0.2]), ()),
    (osborne, array([0.5, 1.5, -1.0, 0.1, 0.9]), ()),
    (pharmacokinetics, array([0.1, -0.4]), ()),
    (Hartmann(3).fun, array([0.2, 0.5, 0.8]), ()),
    (Pinter(4).fun, array([0.3, -0.6, 1.2, 0.8]), ()),
    (Cola(5).fun, array([0.7, 1.3, 0.1, -0.4, 0.9]), ()),
    (gaussian_process, array([0.1, -0.2, 0.9]), ()),
    (spectrum, array([0.1, 0.4, 0.8, 0.3]), ()),
    (kepler, array([0.3, 4.1]), ()),
]
