import numpy as np
from scipy import special
from scipy.special import _ufuncs

from checker import case, cplx, data, positive, real
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
V, M = (3,), (2, 3)
UNIT = real(V, 0.1, 0.9)


def bundle(names, *inputs):
    names = names.split()
    functions = [getattr(special, name) for name in names]
    return case(functions, lambda *args: [getattr(special, name)(*args) for name in names], *inputs)


def whole_orders(x):
    return special.kn(2, x), special.yn([0, 1, 2], x)


FAMILIES = "chebyt chebyu chebyc chebys legendre laguerre hermite hermitenorm sh_chebyt sh_chebyu sh_legendre"
ORTHOGONAL = [f"eval_{name}" for name in FAMILIES.split()]
SPHERICAL = [f"spherical_{name}n" for name in "jyik"]


def orthogonal(x):
    return [getattr(special, name)([[0], [1], [4]], x) for name in ORTHOGONAL]


def with_parameters(a, x):
    return (
        special.eval_genlaguerre(3, a, x),
        special.eval_gegenbauer(3, a, x),
        special.eval_jacobi(3, a, 0.5, x),
    )


def spherical(x):
    return [getattr(special, name)([[0], [2]], x, slope) for name in SPHERICAL for slope in (False, True)]


def harmonics(theta, phi):
    legendre = special.legendre_p(2, phi), special.assoc_legendre_p(2, [[1], [-2]], theta, norm=True)
    return special.sph_harm_y(2, -1, theta, phi), special.sph_legendre_p(3, 2, theta), legendre


def weighted(a, b):
    return special.logsumexp(a, 1, b * b, True), special.logsumexp(a, axis=0, b=b, return_sign=True)


CASES = [
    bundle(
        "expit log_expit expm1 exp2 exp10 cbrt cosm1 exprel" + " softplus" * hasattr(special, "softplus"), V
    ),
    bundle("erf erfc ndtr log_ndtr dawsn", V),
    bundle("erfcx", real(V, -1, 12)),
    bundle("logit erfinv erfcinv ndtri entr log1p exp1 expi", UNIT),
    bundle("gamma rgamma gammaln loggamma gammasgn digamma factorial", positive(V)),
    bundle("gamma gammaln digamma", real(V, -1.7, -1.3)),
    bundle("beta betaln poch xlogy xlog1py rel_entr kl_div", positive((2, 1)), positive(V)),
    bundle("binom comb", real(V, 3, 6), positive(())),
    bundle("huber pseudo_huber boxcox boxcox1p", positive(V), V),
    bundle("inv_boxcox inv_boxcox1p", UNIT, real(V, -0.5, 1)),
    bundle("i0 i1 i0e i1e j0 j1", V),
    bundle("y0 y1 k0 k1 k0e k1e", positive(V)),
    bundle("iv ive jv yv kv kve", data(V, 0, 2), real(V, 1, 3)),
    case([special.kn, special.yn], in_doubles(whole_orders), real(V, 1, 3)),
    case([getattr(special, name) for name in ORTHOGONAL], in_doubles(orthogonal), V),
    bundle("gammainc gammaincc chdtr chdtrc", real(V, 0.3, 6), real(V, 0.3, 6)),
    bundle("fdtr fdtrc", real(V, 1, 6), real(V, 1, 6), real(V, 0.3, 3)),
    bundle("betainc betaincc betaincinv", positive(V), positive(()), UNIT),
    bundle("gammaincinv gammainccinv stdtrit", real(V, 2, 5), UNIT),
    bundle("stdtr", real(V, 1, 8), V),
    case(special.polygamma, in_doubles(lambda x: special.polygamma([[0], [1], [2]], x)), positive(V)),
    case(_ufuncs._zeta, lambda q: special.zeta(2.5, q), positive(V)),
    case(special.multigammaln, in_doubles(lambda a: special.multigammaln(a, 3)), real(V, 2, 4)),
    bundle("logsumexp softmax log_softmax", M),
    case(special.softmax, lambda x: (special.softmax(x, 1), special.log_softmax(x, axis=0)), M),
    case(special.logsumexp, weighted, M, V),
    case(special.logsumexp, lambda x: special.logsumexp([x[0], -np.inf, 2 * x[1]]), V),
    case(special.logsumexp, lambda b: special.logsumexp([1.0, 2.0, 3.0], b=b), positive(V)),
    bundle("erfi wrightomega sindg cosdg tandg airy fresnel sici shichi lambertw", positive(V)),
    bundle("wofz erf dawsn loggamma digamma", cplx(V, 0.5, 2)),
    bundle("voigt_profile", real(V, -2, 2), positive(()), positive(())),
    bundle("hankel1 hankel2 hankel1e hankel2e jve yve ive", data((), 0, 2), cplx((2,), 1, 3)),
    case([getattr(special, name) for name in SPHERICAL], in_doubles(spherical), real((2,), 1.5, 3)),
    bundle("ellipk ellipe ellipkm1", real(V, 0.3, 0.7)),
    bundle("ellipkinc ellipeinc ellipj elliprc", real(V, 0.5, 4), real((), 0.3, 0.7)),
    bundle("elliprd elliprf", positive((2,)), positive(()), positive(())),
    bundle("elliprj", positive((2,)), positive(()), positive(()), positive(())),
    bundle("hyp0f1", positive(()), V),
    bundle("hyp1f1", positive(()), positive(()), (2,)),
    case(special.hyperu, in_doubles(lambda x: special.hyperu(2, 3, x)), real(V, 1, 3)),
    bundle("hyp2f1", positive(()), positive(()), real((), 2, 3), real((2,), -0.5, 0.5)),
    case(special.expn, in_doubles(lambda x: special.expn([[0], [1], [3]], x)), positive(V)),
    case(
        [special.eval_genlaguerre, special.eval_gegenbauer, special.eval_jacobi],
        in_doubles(with_parameters),
        positive(()),
        V,
    ),
    case(special.lpmv, in_doubles(lambda x: special.lpmv([[0], [1], [-2]], 3, x)), real(V, -0.7, 0.7)),
]
if hasattr(special, "sph_harm_y"):
    CASES.append(case(type(special.sph_harm_y).__call__, in_doubles(harmonics), real(V, 0.2, 0.7), ()))
if isinstance(getattr(special, "sph_harm", None), np.ufunc):
    CASES.append(case(special.sph_harm, in_doubles(lambda a, b: special.sph_harm(1, 2, a, b)), V, UNIT))
