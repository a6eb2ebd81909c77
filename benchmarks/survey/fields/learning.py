"""These calls survey machine learning, regression and time series."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

FEATURES = noise(30, 3)
TARGET = FEATURES @ [1.0, -0.5, 0.3] + np.sin(2 * FEATURES[:, 0]) + 0.2 * noise(30, seed=1)
LABELS = (TARGET + noise(30, seed=2) > 0).astype(int)
COUNTS = np.random.default_rng(0).poisson(np.exp(0.5 + 0.4 * FEATURES[:, 0]))
SERIES = 10 + 0.3 * np.cumsum(noise(48)) + np.sin(np.arange(48) * np.pi / 3)


@call("scikit-learn", 1.5, 1.2, 0.1)
def gaussian_process_prediction(x: Vector) -> ArrayLike:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel(x[0]) * kernels.Matern(x[1], nu=2.5) + kernels.WhiteKernel(x[2])
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(FEATURES[:24], TARGET[:24])
    return np.append(process.predict(FEATURES[24:], return_std=True), process.log_marginal_likelihood())


@call("scikit-learn", 0.3, 0.4)
def kernel_ridge_cross_validation(x: Vector) -> ArrayLike:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import cross_val_score

    return cross_val_score(KernelRidge(alpha=x[0], kernel="rbf", gamma=x[1]), FEATURES, TARGET, cv=3)


@call("scikit-learn", 0.8, 0.6)
def ridge_pipeline(x: Vector) -> ArrayLike:
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    inputs = np.tanh(x[1] * FEATURES)
    model = make_pipeline(StandardScaler(), PolynomialFeatures(2), Ridge(alpha=x[0]))
    return model.fit(inputs[:24], TARGET[:24]).predict(inputs[24:])


@call("scikit-learn", 2.0, 0.7, 1.2)
def principal_components(x: Vector) -> ArrayLike:
    from sklearn.decomposition import PCA

    return PCA(n_components=2).fit_transform(FEATURES * x)


@call("scikit-learn", 0.3, 1.4)
def shrunk_discriminant_loss(x: Vector) -> ArrayLike:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.metrics import log_loss

    inputs = np.arcsinh(x[1] * FEATURES)
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=x[0]).fit(inputs, LABELS)
    return log_loss(LABELS, model.predict_proba(inputs))


@call("scikit-learn", 2.0, 0.05)
def gaussian_mixture_score(x: Vector) -> ArrayLike:
    from sklearn.mixture import GaussianMixture

    inputs = FEATURES[:, :2] + x[0] * LABELS[:, None]
    mixture = GaussianMixture(2, reg_covar=x[1], init_params="random_from_data", random_state=0)
    return mixture.fit(inputs).score_samples(inputs[:8])


@call("statsmodels", 0.6, 0.8)
def weighted_regression_errors(x: Vector) -> ArrayLike:
    import statsmodels.api as sm

    design = sm.add_constant(np.tanh(x[0] * FEATURES))
    fit = sm.WLS(TARGET, design, weights=1 / (1 + x[1] * FEATURES[:, 0] ** 2)).fit()
    return np.concatenate([fit.params, fit.bse, fit.pvalues])


@call("statsmodels", 0.4, 0.3, -0.1, 0.1, 0.5)
def negative_binomial_likelihood(x: Vector) -> ArrayLike:
    import statsmodels.api as sm

    return sm.NegativeBinomial(COUNTS, sm.add_constant(FEATURES)).loglike(x)


@call("statsmodels", 0.7, 0.2)
def poisson_regression(x: Vector) -> ArrayLike:
    import statsmodels.api as sm

    design = sm.add_constant(np.tanh(x[0] * FEATURES[:, :2]))
    fit = sm.GLM(COUNTS, design, family=sm.families.Poisson(), offset=x[1] * FEATURES[:, 2]).fit()
    return np.append(fit.params, fit.deviance)


@call("statsmodels", 0.6, -0.3, 0.4)
def arma_autocorrelation_and_spectrum(x: Vector) -> ArrayLike:
    from statsmodels.tsa.arima_process import ArmaProcess

    process = ArmaProcess(np.r_[1, -x[:2]], np.r_[1, x[2]])
    return np.concatenate([process.acf(8), process.impulse_response(8), process.periodogram(16)[1]])


@call("statsmodels", 100.0, 0.5)
def hodrick_prescott_trend(x: Vector) -> ArrayLike:
    from statsmodels.tsa.filters.hp_filter import hpfilter

    return hpfilter(SERIES ** x[1], lamb=x[0])[1]


@call("statsmodels", 0.4, 1.3)
def kernel_density(x: Vector) -> ArrayLike:
    import statsmodels.api as sm

    density = sm.nonparametric.KDEMultivariate(FEATURES[:, :2], var_type="cc", bw=x)
    return density.pdf(noise(6, 2, seed=3))


@call("statsmodels", 0.5, 0.3)
def vector_autoregression_forecast(x: Vector) -> ArrayLike:
    from statsmodels.tsa.api import VAR

    data = np.column_stack([SERIES ** x[0], np.tanh(x[1] * np.cumsum(noise(48, seed=4)))])
    return VAR(data).fit(2).forecast(data[-2:], 4)
